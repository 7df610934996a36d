#include "step/buffer_block.h"

#include <ATen/ATen.h>

#include "core/tensor_lists.h"

namespace fulgur::detail {

namespace {

/// `where` takes no unsigned integers wider than a byte.
torch::Tensor viewed_for_where(const torch::Tensor& block) {
  if (!c10::isBarebonesUnsignedType(block.scalar_type())) return block;
  return block.view(at::kByte);
}

}  // namespace

bool BufferBlock::takes(const torch::Tensor& buffer) {
  return buffer.is_cuda() && buffer.layout() == at::kStrided && !buffer.is_quantized() &&
         buffer.is_non_overlapping_and_dense() && !buffer.is_conj() && !buffer.is_neg() &&
         !buffer.is_inference();
}

BufferBlock::BufferBlock(const std::vector<torch::Tensor>& buffers) {
  int64_t length = 0;
  for (const torch::Tensor& buffer : buffers) length += buffer.numel();
  kept_ = at::empty(length, buffers.front().options());
  current_ = at::empty_like(kept_);
  for (int64_t offset = 0; const torch::Tensor& buffer : buffers) {
    copies_.push_back(kept_.as_strided(buffer.sizes(), buffer.strides(), offset));
    places_.push_back(current_.as_strided(buffer.sizes(), buffer.strides(), offset));
    offset += buffer.numel();
  }
  kept_ = viewed_for_where(kept_);
  current_ = viewed_for_where(current_);
}

void BufferBlock::take(const std::vector<torch::Tensor>& buffers, const torch::Tensor& frozen) {
  if (!frozen.defined()) return copy_in_lists(copies_, buffers);
  load_current(buffers);
  at::where_out(kept_, frozen, kept_, current_);
}

void BufferBlock::load_current(const std::vector<torch::Tensor>& buffers) const {
  copy_in_lists(places_, buffers);
}

torch::Tensor BufferBlock::is_poisoned() const {
  return (kept_.isfinite() & ~current_.isfinite()).any();
}

void BufferBlock::restore_if(const torch::Tensor& flag, const std::vector<torch::Tensor>& buffers) {
  at::where_out(current_, flag, kept_, current_);
  // Mostly nothing changes, so the buffers' versions must not: a frozen one would count as trained.
  std::vector<torch::Tensor> unversioned;
  unversioned.reserve(buffers.size());
  for (const torch::Tensor& buffer : buffers) unversioned.push_back(buffer.variable_data());
  copy_in_lists(unversioned, places_);
}

}  // namespace fulgur::detail
