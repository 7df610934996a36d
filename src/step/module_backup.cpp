#include "step/module_backup.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <variant>

#include "core/state_tensors.h"
#include "core/tensor_id.h"
#include "core/tensor_lists.h"
#include "core/tensors.h"
#include "optim/gradients.h"

namespace fulgur::detail {

namespace {

bool are_alike(const torch::Tensor& a, const torch::Tensor& b) {
  return b.defined() && a.layout() == at::kStrided && a.sizes() == b.sizes() &&
         a.scalar_type() == b.scalar_type() && a.device() == b.device();
}

State value_of(const ModuleState::Member& member) {
  State state;
  member.save(state);
  return state;
}

bool holds_finite_values(const State& member) {
  bool finite = true;
  for (const auto& entry : entries(member)) {
    if (const auto* number = std::get_if<double>(&entry.second.held))
      finite = std::isfinite(*number);
  }
  for_each_tree(member, [&](const Tree& tree) {
    for (const torch::Tensor& tensor : tree.leaves())
      finite = finite && (!tensor.defined() || is_finite(tensor));
  });
  return finite;
}

/// As far as the host can tell without reading a tensor.
bool may_be_non_finite(const State& now, const State& before) {
  const auto tensors_in = [](const State& member) {
    std::vector<const void*> found;
    for_each_tree(member, [&](const Tree& tree) {
      for (const torch::Tensor& tensor : tree.leaves()) {
        if (tensor.defined() && (tensor.is_floating_point() || tensor.is_complex()))
          found.push_back(tensor_id(tensor));
      }
    });
    return found;
  };
  const std::vector<const void*> tensors = tensors_in(now);
  if (!tensors.empty()) return tensors != tensors_in(before);
  return !holds_finite_values(now) && holds_finite_values(before);
}

int64_t version_or_zero(const torch::Tensor& buffer) {
  return buffer.is_inference() ? 0 : buffer._version();
}

}  // namespace

void ModuleBackup::find_buffers(size_t max_bytes) {
  size_t count = 0;
  for (const torch::Tensor& buffer : module_.buffers()) {
    if (buffer.is_nested() || std::cmp_greater(buffer.numel() * buffer.element_size(), max_bytes))
      continue;
    Buffer found{.source = decltype(Buffer::source)(buffer.getIntrusivePtr())};
    if (count == buffers_.size()) {
      buffers_.push_back(std::move(found));
    } else if (buffers_[count].source != found.source) {
      buffers_[count] = std::move(found);
    }
    ++count;
  }
  if (count < buffers_.size()) {
    blocks_.clear();
    for (Buffer& saved : buffers_) saved.is_in_block = false;
  }
  buffers_.erase(buffers_.begin() + static_cast<std::ptrdiff_t>(count), buffers_.end());
}

void ModuleBackup::find_members() {
  members_.clear();
  for (ModuleState::Member& member : ModuleState::members(module_)) {
    // A Stateful member may be as large as a replay buffer.
    const State value = value_of(member);
    if (!std::holds_alternative<std::shared_ptr<const State>>(entries(value).at(member.name).held))
      members_.push_back({.access = std::move(member)});
  }
}

std::vector<torch::Tensor> ModuleBackup::buffers_of(const std::vector<size_t>& indices) const {
  std::vector<torch::Tensor> buffers;
  buffers.reserve(indices.size());
  for (const size_t index : indices) buffers.push_back(buffers_[index].tensor());
  return buffers;
}

bool ModuleBackup::blocks_fit() const {
  size_t in_blocks = 0;
  for (const Block& block : blocks_) in_blocks += block.indices.size();
  for (const Buffer& saved : buffers_) {
    const torch::Tensor buffer = saved.tensor();
    if (saved.is_in_block != (buffer.defined() && BufferBlock::takes(buffer))) return false;
    if (saved.is_in_block && !are_alike(buffer, saved.copy)) return false;
    in_blocks -= saved.is_in_block ? 1 : 0;
  }
  return in_blocks == 0;
}

void ModuleBackup::make_blocks() {
  std::map<std::pair<at::ScalarType, int64_t>, std::vector<size_t>> by_kind;
  for (size_t i = 0; i < buffers_.size(); ++i) {
    const torch::Tensor buffer = buffers_[i].tensor();
    buffers_[i].is_in_block = buffer.defined() && BufferBlock::takes(buffer);
    if (buffers_[i].is_in_block) by_kind[{buffer.scalar_type(), buffer.get_device()}].push_back(i);
  }
  blocks_.clear();
  for (const auto& [kind, indices] : by_kind) {
    const BufferBlock block(buffers_of(indices));
    std::vector<torch::Tensor> starts;
    for (size_t place = 0; const size_t index : indices) {
      Buffer& saved = buffers_[index];
      // The gate may have shut already.
      starts.push_back(are_alike(saved.tensor(), saved.copy) ? saved.copy : saved.tensor());
      saved.copy = block.copies()[place++];
    }
    copy_in_lists(block.copies(), starts);
    blocks_.push_back({.indices = indices, .copies = block});
  }
}

void ModuleBackup::take(const torch::Tensor& gate) {
  const at::NoGradGuard no_grad;
  const torch::Tensor shut = gate.defined() && !buffers_.empty() ? gate != 0 : torch::Tensor();
  if (!blocks_fit()) make_blocks();
  for (Block& block : blocks_) block.copies.take(buffers_of(block.indices), shut);
  for (Buffer& saved : buffers_) {
    const torch::Tensor buffer = saved.tensor();
    if (!buffer.defined() || saved.is_in_block) continue;
    saved.version = version_or_zero(buffer);
    torch::Tensor& copy = saved.copy;
    if (!are_alike(buffer, copy)) {
      copy = buffer.detach().clone();
    } else if (shut.defined()) {
      at::where_out(copy, shut, copy, buffer);
    } else if (is_plain_cpu(buffer) && buffer.is_contiguous() && copy.is_contiguous() &&
               buffer.numel() > 0) {
      // This runs in every step, and a call of copy_ costs more than most buffers' bytes.
      std::memcpy(copy.mutable_data_ptr(), buffer.const_data_ptr(), buffer.nbytes());
    } else {
      copy.copy_(buffer);
    }
  }
  // Members are reassigned, so the tensor that one holds now is copy enough.
  for (Member& member : members_) member.access.save(member.copy);
}

State ModuleBackup::save() const {
  State buffers;
  State members;
  for (size_t i = 0; i < buffers_.size(); ++i) buffers.set(std::to_string(i), buffers_[i].copy);
  for (size_t i = 0; i < members_.size(); ++i) members.set(std::to_string(i), members_[i].copy);
  return {{"buffers", buffers}, {"members", members}};
}

void ModuleBackup::load(const State& saved) {
  const auto buffers = saved.get<State>("buffers");
  const auto members = saved.get<State>("members");
  if (buffers.keys().size() != buffers_.size() || members.keys().size() != members_.size()) return;
  for (size_t i = 0; Buffer& kept : buffers_) {
    const auto copy = buffers.get<torch::Tensor>(std::to_string(i++));
    if (kept.is_in_block && kept.copy.sizes() == copy.sizes()) {
      kept.copy.copy_(copy);
    } else if (const torch::Tensor buffer = kept.tensor(); buffer.defined()) {
      kept.copy = copy.to(buffer.options(), false, true);
      kept.is_in_block = false;
    }
  }
  for (size_t i = 0; Member& member : members_) {
    const auto copy = members.get<State>(std::to_string(i++));
    if (copy.contains(member.access.name)) member.copy = copy;
  }
}

bool ModuleBackup::has_non_finite_buffer() const {
  return std::ranges::any_of(buffers_, [](const Buffer& saved) {
    const torch::Tensor buffer = saved.tensor();
    return buffer.defined() && !is_finite(buffer) && is_finite(saved.copy);
  });
}

void ModuleBackup::restore_buffers() const {
  for (const Buffer& saved : buffers_) {
    const torch::Tensor buffer = saved.tensor();
    if (!buffer.defined()) continue;
    if (buffer.sizes() == saved.copy.sizes()) {
      overwrite(buffer, saved.copy);
    } else {
      buffer.set_data(saved.copy.clone());
    }
  }
}

bool ModuleBackup::restore_on_device(const torch::Tensor& always,
                                     const torch::Tensor& if_poisoned) {
  const auto needs_host = [](const Buffer& saved) {
    const torch::Tensor buffer = saved.tensor();
    // Batch norm leaves the versions of its statistics alone, but on a GPU those are in blocks.
    return buffer.defined() && !saved.is_in_block &&
           (buffer.is_cpu() || version_or_zero(buffer) != saved.version);
  };
  const auto is_in_doubt = [](const Member& member) {
    return may_be_non_finite(value_of(member.access), member.copy);
  };
  if (!blocks_fit() || std::ranges::any_of(buffers_, needs_host) ||
      std::ranges::any_of(members_, is_in_doubt)) {
    return false;
  }
  const at::NoGradGuard no_grad;
  torch::Tensor restores = always;
  for (const Block& block : blocks_) {
    block.copies.load_current(buffers_of(block.indices));
    if (!if_poisoned.defined()) continue;
    const torch::Tensor poisoned = if_poisoned & block.copies.is_poisoned();
    restores = restores.defined() ? restores | poisoned : poisoned;
  }
  for (Block& block : blocks_) block.copies.restore_if(restores, buffers_of(block.indices));
  return true;
}

void ModuleBackup::restore_non_finite_members() const {
  const auto is_poisoned = [](const Member& member) {
    return !holds_finite_values(value_of(member.access)) && holds_finite_values(member.copy);
  };
  if (std::ranges::none_of(members_, is_poisoned)) return;
  for (const Member& member : members_) member.access.load(member.copy);
}

}  // namespace fulgur::detail
