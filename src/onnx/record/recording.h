// One pass of a module as plain data. No call in it changes a tensor.
#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <string_view>
#include <vector>

namespace fulgur::detail::onnx {

/// An index into Recording::tensors.
using TensorId = int;
constexpr TensorId no_tensor = -1;

struct RecordedTensor {
  enum class Source { call, input, weight, constant };

  Source source = Source::call;
  at::ScalarType type{};
  std::vector<int64_t> sizes{};
  /// A weight's name, or the operator that made a constant.
  std::string name{};
  /// Of a weight, a constant, or a small result that does not depend on the inputs' values.
  at::Tensor data{};
  /// The tensor outlives the pass, which writes to it, or it was computed from an earlier input.
  bool is_state = false;
};

/// At most one of the fields after the name is filled.
struct Argument {
  std::string_view name;
  std::vector<TensorId> tensors{};
  std::vector<at::Scalar> numbers{};
  std::string text{};
};

struct Call {
  std::string op;        ///< Without "aten::", the overload, or the underscore of an in-place form.
  std::string caller{};  ///< The operator that the module called, if this is a part of it.
  std::vector<Argument> arguments{};
  std::vector<TensorId> outputs{};

  /// Null if the operator has no such argument.
  const Argument* find(std::string_view name) const;
  /// For messages, such as "aten::bernoulli (a part of aten::dropout)".
  std::string label() const;
};

struct Recording {
  std::vector<RecordedTensor> tensors;
  std::vector<Call> calls;
  std::vector<TensorId> inputs;
  std::vector<TensorId> outputs;
  /// How many elements the pass computed, as a measure of its cost.
  int64_t elements = 0;
  bool has_all_chunks = true;

  TensorId add(RecordedTensor tensor);
};

/// For each tensor, whether an output depends on it.
std::vector<bool> used_tensors(const Recording& recording);
/// Removes the calls that no output depends on.
void remove_dead_calls(Recording& recording);

/// Tensor::index_put_ reshapes its values in ways that depend on which of their sizes are 1. This
/// hands the original values to the write, which broadcasts them itself.
void remove_broadcasts_before_writes(Recording& recording);

}  // namespace fulgur::detail::onnx
