// How each of ATen's operators is written in ONNX. Those that are composed of others need no entry.
#pragma once

#include <string>
#include <string_view>
#include <unordered_map>

#include "onnx/convert/operator.h"

namespace fulgur::detail::onnx {

/// The first results of an operator, or all. They are cast to the recorded types afterwards.
struct Results : Values {
  Results(Value only) : Values{only} {}
  Results(std::initializer_list<Value> all) : Values(all) {}
};

using Converter = Results (*)(const Operator& op);

/// By Call::op, so one converter serves all overloads and the in-place form.
class Converters {
 public:
  /// `names` is a list with spaces between them.
  void add(std::string_view names, Converter converter);
  Converter find(std::string_view name) const;

 private:
  std::unordered_map<std::string_view, Converter> table_;
};

/// Null if there is none.
Converter find_converter(std::string_view name);
/// The error for a call without one.
std::string unsupported_message(const Call& call);

void add_activations(Converters& converters);
void add_arithmetic(Converters& converters);
void add_convolutions(Converters& converters);
void add_factories(Converters& converters);
void add_indexing(Converters& converters);
void add_normalizations(Converters& converters);
void add_products(Converters& converters);
void add_recurrent_layers(Converters& converters);
void add_reductions(Converters& converters);
void add_resampling(Converters& converters);
void add_shapes(Converters& converters);

}  // namespace fulgur::detail::onnx
