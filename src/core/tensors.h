#pragma once

#include <string>

#include "fulgur/core/tree.h"

namespace fulgur::detail {

/// Type and shape, such as `Float[64, 10]`.
std::string describe(const torch::Tensor& tensor);

/// The value of a tensor with one element; far cheaper than item() on the CPU.
double read_number(const torch::Tensor& tensor);

/// Whether the tensor's values can be read straight from its data pointer.
bool is_plain_cpu(const torch::Tensor& tensor);

/// Whether two tensors of one shape keep their elements in the same order in memory.
bool same_layout(const torch::Tensor& a, const torch::Tensor& b);

/// Whether two tensors have one shape and type and the same values, NaN included, wherever and in
/// whichever order they are stored.
bool identical(const torch::Tensor& a, const torch::Tensor& b);

/// A view of a complex tensor as pairs of real numbers; any other as it is.
torch::Tensor as_real(const torch::Tensor& tensor);

/// A strided tensor's values in the CPU's memory, in order and without gaps.
torch::Tensor packed(const torch::Tensor& tensor);

/// Copies values into a tensor of the same shape, also one that is sparse or was made by expand().
void overwrite(const torch::Tensor& target, const torch::Tensor& values);

/// Moves a floating-point average by `share` of the way to `values`. An element that is infinite
/// or NaN on either side takes the new value.
void move_towards(const torch::Tensor& average, const torch::Tensor& values, double share);

/// The tree without autograd history; the tensors' memory is shared.
Tree detached(const Tree& tree);

/// Whether reading a value from the device would make the host wait, and so is put off. With
/// FULGUR_DEFER_READS=1 the CPU counts too, which lets that logic be tested without a GPU.
bool reads_are_deferred(torch::Device device);

}  // namespace fulgur::detail
