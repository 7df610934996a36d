#pragma once

#include <c10/core/Scalar.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace fulgur::detail::exported {

/// Python's operations on numbers, with which a graph computes sizes.
enum class Arithmetic : uint8_t {
  add,
  sub,
  mul,
  floordiv,
  mod,
  truediv,
  pow,
  lshift,
  rshift,
  max,
  min,
  eq,
  ne,
  lt,
  le,
  gt,
  ge,
  bit_and,
  bit_or,
  neg,
  pos,
  abs,
  logical_not,
  trunc,
  floor,
  ceil,
  round,
  to_float,
  sqrt,
  choose
};

/// By any of Python's and SymPy's names, such as `_operator.add`, `torch.sym_max` or `FloorDiv`.
std::optional<Arithmetic> find_arithmetic(std::string_view name);

size_t arity_of(Arithmetic operation);

/// Follows Python's rounding. Overflow and integer division by zero are errors.
c10::Scalar compute(Arithmetic operation, std::span<const c10::Scalar> operands);

}  // namespace fulgur::detail::exported
