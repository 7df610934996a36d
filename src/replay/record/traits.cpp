#include "replay/record/traits.h"

#include <c10/util/flat_hash_map.h>

#include <algorithm>
#include <string_view>

#include "kernels/kernel.h"

namespace fulgur::detail::replay {

namespace {

using Role = Traits::Role;

/// Composites that are planned whole. They read no floating-point values but through operators.
constexpr std::string_view whole_composites =
    " linear matmul einsum cross_entropy_loss nll_loss nll_loss_nd l1_loss kl_div softmax"
    " log_softmax gru_cell lstm_cell rnn_tanh_cell rnn_relu_cell gru lstm rnn_tanh rnn_relu conv1d"
    " conv2d adaptive_avg_pool2d max_pool2d scaled_dot_product_attention reshape flatten chunk "
    "contiguous square ";

constexpr std::string_view integer_users =
    " cross_entropy_loss nll_loss nll_loss_nd nll_loss_forward nll_loss2d_forward embedding gather"
    " index index_select index_add index_copy index_fill index_put _index_put_impl scatter"
    " scatter_add take add sub rsub mul div pow where cat stack copy masked_fill max_unpool2d"
    " scatter_reduce multi_margin_loss reshape flatten chunk contiguous ";

/// Neither a backward formula of these nor a kernel computes with the Scalar on the host.
constexpr std::string_view number_passers =
    " add sub rsub mul div addcmul addcdiv clamp clamp_min clamp_max masked_fill fill full"
    " full_like scalar_tensor gt ge lt le eq ne ";

/// Views that the schema does not mark, and questions about sizes.
constexpr std::string_view unmarked_views =
    " _unsafe_view unsafe_split unsafe_split_with_sizes is_same_size _fused_sdp_choice"
    " _nnpack_available _has_same_storage_numel ";

constexpr std::string_view allocations =
    " empty empty_like empty_strided new_empty new_empty_strided ";

/// These change what memory a tensor has, or size their results by values without saying so.
constexpr std::string_view unplannable =
    " resize resize_as set _pack_padded_sequence _resize_output _fw_primal _make_dual _unique ";

/// An in-place operator counts as its twin.
bool is_among(std::string_view list, std::string_view name) {
  if (name.ends_with('_')) name.remove_suffix(1);
  return list.find(std::string(" ").append(name).append(" ")) != std::string_view::npos;
}

bool is_composite(const c10::OperatorHandle& op) {
  using enum c10::DispatchKey;
  return op.hasKernelForDispatchKey(CompositeImplicitAutograd) && !op.hasKernelForDispatchKey(CPU);
}

bool is_tensors(const c10::Argument& result) {
  return result.type()->isSubtypeOf(*c10::TensorType::get()) ||
         result.type()->isSubtypeOf(*c10::ListType::ofTensors());
}

bool is_marked_view(const c10::FunctionSchema& schema) {
  return !schema.is_mutable() && std::ranges::any_of(schema.returns(), [](const auto& result) {
    return result.alias_info() != nullptr;
  });
}

Role role_of(const c10::OperatorHandle& op, std::string_view name) {
  const c10::FunctionSchema& schema = op.schema();
  if (is_composite(op)) return Role::composite;
  if (is_among(unplannable, name)) return Role::foreign;
  if (is_marked_view(schema) || op.hasTag(at::Tag::inplace_view) || is_among(unmarked_views, name))
    return Role::view;
  if (is_among(allocations, name)) return Role::allocation;
  if (name == "index") return Role::primitive;
  const bool dynamic = op.hasTag(at::Tag::dynamic_output_shape) ||
                       op.hasTag(at::Tag::data_dependent_output) ||
                       !std::ranges::all_of(schema.returns(), is_tensors);
  return dynamic ? Role::dynamic : Role::primitive;
}

Traits examine(const c10::OperatorHandle& op) {
  const c10::FunctionSchema& schema = op.schema();
  Traits traits{.num_arguments = static_cast<uint32_t>(schema.arguments().size()),
                .num_results = static_cast<uint32_t>(schema.returns().size())};
  std::string_view name = schema.name();
  if (!name.starts_with("aten::") || traits.num_arguments > 32) return traits;
  name.remove_prefix(std::string_view("aten::").size());

  for (uint32_t i = 0; const c10::Argument& argument : schema.arguments()) {
    const auto* optional = argument.type()->castRaw<c10::OptionalType>();
    const c10::TypePtr& type = optional ? optional->getElementType() : argument.type();
    if (type->kind() == c10::TypeKind::NumberType) traits.scalars |= 1U << i;
    if (argument.alias_info() && argument.alias_info()->isWrite()) traits.written |= 1U << i;
    ++i;
  }
  traits.role = role_of(op, name);
  traits.has_kernel = kernels::has_kernel(op);
  traits.autocasts = op.hasKernelForDispatchKey(c10::DispatchKey::AutocastCPU);
  constexpr uint32_t self_bit = 1;
  traits.writes_self = traits.written == self_bit;
  traits.takes_integers = traits.role == Role::view || is_among(integer_users, name);
  traits.passes_numbers_on = traits.role == Role::primitive && is_among(number_passers, name);
  traits.addresses_storage = name.starts_with("as_strided");
  traits.indexes = name == "index";
  traits.plannable =
      (traits.written & ~self_bit) == 0 && traits.num_results > 0 &&
      std::ranges::all_of(schema.returns(), is_tensors) &&
      (traits.role == Role::primitive || (traits.role == Role::view && traits.written == 0) ||
       (traits.role == Role::composite && is_among(whole_composites, name)));
  return traits;
}

}  // namespace

Traits traits_of(const c10::OperatorHandle& op) {
  const c10::FunctionSchema* schema = &op.schema();
  thread_local ska::flat_hash_map<const void*, Traits> known;
  if (const auto found = known.find(schema); found != known.end()) return found->second;
  const Traits traits = examine(op);
  // Other operators may be unloaded, and their address used again.
  if (schema->name().starts_with("aten::")) known.emplace(schema, traits);
  return traits;
}

const std::string& name_of(const c10::OperatorHandle& op) { return op.operator_name().name; }

}  // namespace fulgur::detail::replay
