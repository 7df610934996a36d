#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <variant>
#include <vector>

#include "exported/arithmetic.h"

namespace fulgur::detail::exported {

/// Arithmetic on the sizes of inputs. Archives spell a dimension as SymPy does,
/// `Mul(Integer(2), Symbol('s0'))`, and a guard as Python does, `L['x'].size()[0] % 2 == 0`.
class SizeExpression {
 public:
  /// Gets a symbol's name, or a guard's whole reference to a size.
  using FindVariable = std::function<std::optional<size_t>(std::string_view name)>;
  struct Variable {
    size_t index;
  };
  using Step = std::variant<c10::Scalar, Variable, Arithmetic>;

  explicit SizeExpression(int64_t constant) : steps_{c10::Scalar(constant)} {}
  /// Nothing if the text is anything but such arithmetic.
  static std::optional<SizeExpression> parse(std::string_view text, const FindVariable& find);

  c10::Scalar evaluate(std::span<const int64_t> values) const;
  /// The distinct variables that it reads.
  const std::vector<size_t>& variables() const { return variables_; }
  bool is_variable() const { return steps_.size() == 1 && !variables_.empty(); }

 private:
  explicit SizeExpression(std::vector<Step> steps);

  std::vector<Step> steps_;  ///< In postfix order.
  std::vector<size_t> variables_;
};

}  // namespace fulgur::detail::exported
