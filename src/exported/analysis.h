#pragma once

#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "exported/program.h"

/// Questions about nodes, for the passes.
namespace fulgur::detail::exported {

/// Null if the node's operator has no such argument.
const Operand* argument_named(const Node& node, std::string_view name);
/// The argument that is false or 0 in eval mode, if the call has one.
std::optional<int> mode_argument(const Node& node);

bool calls(const Node& node, std::string_view base);
bool is_random(const Node& node);
bool has_one_tensor_result(const Node& node);
bool is_zero(const Operand& operand);

/// How often each slot is read. Taking a tensor's size counts only with `sizes_too`.
std::vector<size_t> count_reads(const Program& program, bool sizes_too);

/// Knows which slots hold a weight, a view of one, or the next value of a batch count.
class WeightAliases {
 public:
  explicit WeightAliases(const Program& program);

  /// Null for any other operand.
  const Weight* find(const Operand& operand) const;
  /// The weights that a call changes in place, as its schema declares.
  std::vector<const Weight*> written_by(const Node& node) const;

 private:
  void follow(const Block& block);
  void add(const Operand& result, const Operand& source);

  std::map<Slot, const Weight*> weights_;
};

}  // namespace fulgur::detail::exported
