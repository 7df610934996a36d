#include "pretend_gpu/cuda_rules.h"

#include <ATen/native/ForeachUtils.h>

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

namespace pretend_gpu {

using at::Tensor;

void round_factor(std::string_view name, std::span<c10::IValue> arguments) {
  if (name.ends_with('_')) name.remove_suffix(1);
  const bool is_for_lists = name == "aten::_foreach_div" || name == "aten::_foreach_mul";
  if (!is_for_lists && name != "aten::div" && name != "aten::mul") return;
  if (!arguments[1].isTensor()) return;
  const Tensor scaled = is_for_lists ? arguments[0].toTensorList().get(0) : arguments[0].toTensor();
  const Tensor factor = arguments[1].toTensor();
  if (!factor.is_cpu() && factor.dim() == 0 && scaled.dim() > 0 &&
      c10::isReducedFloatingType(scaled.scalar_type()) && factor.is_floating_point()) {
    arguments[1] = factor.to(scaled.scalar_type());
  }
}

std::function<void()> widen_for_sgd(std::string_view name, std::span<c10::IValue> arguments) {
  std::vector<std::pair<Tensor, Tensor>> widened;
  for (c10::IValue& argument : arguments) {
    if (name != "aten::_fused_sgd_" || !argument.isTensorList()) continue;
    std::vector<Tensor> list = argument.toTensorVector();
    for (Tensor& tensor : list) {
      if (c10::isReducedFloatingType(tensor.scalar_type()))
        tensor = widened.emplace_back(tensor, tensor.to(at::kFloat)).second;
    }
    argument = list;
  }
  return [widened] {
    for (const auto& [narrow, wide] : widened) narrow.copy_(wide);
  };
}

size_t launches_of(const c10::FunctionSchema& schema, std::span<const c10::IValue> arguments) {
  const std::string& name = schema.name();
  const bool is_optimizer = name.starts_with("aten::_fused_adam") || name == "aten::_fused_sgd_";
  if (!is_optimizer && !name.starts_with("aten::_foreach_")) return 1;
  const std::vector<Tensor> first = arguments[0].toTensorVector();
  TORCH_CHECK(!first.empty(), name, ": the list is empty");
  const auto has_first_type = [&](const Tensor& one) { return one.dtype() == first[0].dtype(); };
  const bool copies = name == "aten::_foreach_copy_";
  TORCH_CHECK(!copies || std::ranges::all_of(first, has_first_type), name,
              ": LibTorch 2.10 would write all of these tensors in the type of the first");

  bool are_alike = at::native::check_fast_path_restrictions({first});
  for (size_t i = 1; i < arguments.size(); ++i) {
    if (arguments[i].isTensorList() && schema.arguments()[i].name() != "state_steps") {
      const std::vector<Tensor> other = arguments[i].toTensorVector();
      are_alike &= other.empty() ||
                   at::native::check_fast_path_restrictions({first, other}, {}, false,
                                                            /*skip_cross_list_dtype_check=*/copies);
    } else if (!is_optimizer && arguments[i].isTensor()) {
      are_alike &= arguments[i].toTensor().is_cpu() || has_first_type(arguments[i].toTensor());
    }
  }
  const at::ScalarType type = first[0].scalar_type();
  TORCH_CHECK(!are_alike || (!c10::isBarebonesUnsignedType(type) && type != at::kComplexHalf), name,
              ": not implemented for ", type);
  TORCH_CHECK(are_alike || !is_optimizer, name, ": the tensors differ in type or layout");
  return are_alike ? 1 : first.size();
}

}  // namespace pretend_gpu
