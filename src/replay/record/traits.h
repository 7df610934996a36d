#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <string>

namespace fulgur::detail::replay {

/// What replay must know of an operator.
struct Traits {
  enum class Role : uint8_t {
    primitive,   ///< Computes, with results whose sizes follow from the arguments' sizes.
    allocation,  ///< Gives uninitialised memory.
    view,        ///< Looks at sizes and strides only.
    composite,   ///< Calls other operators, above autograd.
    dynamic,     ///< Reads a value to the host, or sizes its result by values.
    foreign,     ///< Any other, such as a user's own.
  };

  Role role = Role::foreign;
  /// Whether a plan may stand in for a call that a step makes. A composite that is not plannable
  /// runs, and the calls that it makes are planned one by one.
  bool plannable = false;
  bool has_kernel = false;
  bool autocasts = false;  ///< Autocast converts its arguments, and then calls it anew.
  bool writes_self = false;
  /// Whether neither it nor its backward formula reads an integer tensor but through an operator.
  bool takes_integers = false;
  /// Whether its Scalars reach the operators of both passes unchanged, and so may vary.
  bool passes_numbers_on = false;
  bool addresses_storage = false;  ///< As as_strided does, beyond its argument's own elements.
  bool indexes = false;            ///< With a mask among the indices, it is dynamic.
  uint32_t num_arguments = 0;
  uint32_t num_results = 0;
  uint32_t scalars = 0;  ///< A bit for each argument that the schema calls a Scalar.
  uint32_t written = 0;  ///< A bit for each argument that it writes.

  bool is_scalar(size_t argument) const { return ((scalars >> argument) & 1U) != 0; }
};

Traits traits_of(const c10::OperatorHandle& op);

/// Such as `aten::addmm`.
const std::string& name_of(const c10::OperatorHandle& op);

}  // namespace fulgur::detail::replay
