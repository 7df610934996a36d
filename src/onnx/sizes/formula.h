// Finds how a module computed a number from the sizes of its tensors.
#pragma once

#include <optional>
#include <vector>

namespace fulgur::detail::onnx {

/// What a number was in each probe.
using Series = std::vector<double>;

bool is_constant(const Series& series);

struct Formula {
  enum class Kind { constant, size, add, multiply, floor_divide, divide, min, max, sqrt, log };

  Kind kind = Kind::constant;
  /// The constant, or the index of the size.
  double value = 0;
  std::vector<Formula> operands{};

  /// Whether it can be computed in integers. What it divides is then never negative.
  bool is_integral() const;
};

/// The simplest formula that gives the target in every probe. Each has at most four free numbers,
/// so most probes only confirm it. Nothing if there is none, or if the probes leave a doubt.
std::optional<Formula> fit_formula(const Series& target, const std::vector<Series>& sizes);

}  // namespace fulgur::detail::onnx
