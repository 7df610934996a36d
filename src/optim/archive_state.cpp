#include "optim/archive_state.h"

#include <fmt/format.h>
#include <torch/serialize/archive.h>

#include <algorithm>
#include <bit>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "core/fail.h"
#include "core/parse_number.h"
#include "core/tensor_id.h"

namespace fulgur::detail {

using torch::serialize::InputArchive;
using torch::serialize::OutputArchive;

// An archive's only public way in or out is a TorchScript file, which would copy every tensor and
// put code into checkpoints. Explicit instantiation may name private members, which opens another.
torch::jit::Module& contents_of(OutputArchive& archive);
torch::jit::Module& contents_of(InputArchive& archive);

template <class Archive, torch::jit::Module Archive::* Member>
struct ArchiveAccess {
  friend torch::jit::Module& contents_of(Archive& archive) { return archive.*Member; }
};
template struct ArchiveAccess<OutputArchive, &OutputArchive::module_>;
template struct ArchiveAccess<InputArchive, &InputArchive::module_>;

namespace {

constexpr std::string_view parameter_mark = "parameter:";

std::string address_to_name(const std::string& text, const ParameterNames& names) {
  const auto address = parse_number<uintptr_t>(text);
  const std::string* name = address ? names.name_of(std::bit_cast<const void*>(*address)) : nullptr;
  return name ? std::string(parameter_mark) + *name : text;
}

std::string name_to_address(const std::string& text, const ParameterNames& names) {
  if (!text.starts_with(parameter_mark)) return text;
  const torch::Tensor parameter = names.named(text.substr(parameter_mark.size()));
  return parameter.defined() ? std::to_string(std::bit_cast<uintptr_t>(tensor_id(parameter)))
                             : text;
}

/// A container keeps its items in order under "0", "1", ..., and an archive its keys beside them.
StateValue from_ivalue(const c10::IValue& value, const ParameterNames& names) {
  if (value.isNone()) return State{{"kind", "none"}};
  if (value.isTensor()) return value.toTensor();
  if (value.isBool()) return value.toBool();
  if (value.isInt()) return value.toInt();
  if (value.isDouble()) return value.toDouble();
  if (value.isString()) return address_to_name(value.toStringRef(), names);

  State container;
  size_t count = 0;
  const auto add = [&](const c10::IValue& item) {
    container.set(std::to_string(count++), from_ivalue(item, names));
  };
  if (value.isTuple()) {
    container.set("kind", "tuple");
    for (const c10::IValue& item : value.toTupleRef().elements()) add(item);
  } else if (value.isList()) {
    container.set("kind", "list of " + value.toList().elementType()->str());
    for (const c10::IValue& item : value.toListRef()) add(item);
  } else if (value.isObject()) {
    container.set("kind", "archive");
    const auto object = value.toObject();
    std::vector<std::pair<std::string, c10::IValue>> items;
    items.reserve(object->slots().size());
    for (size_t i = 0; i < object->slots().size(); ++i) {
      items.emplace_back(address_to_name(object->type()->getAttributeName(i), names),
                         object->slots()[i]);
    }
    // Entries for parameters come in the order of their addresses, which differs from run to run.
    std::ranges::stable_sort(items, {}, [](const auto& item) {
      return item.first.starts_with(parameter_mark) ? item.first : "";
    });
    for (const auto& [key, item] : items) {
      container.set(fmt::format("key {}", count), key);
      add(item);
    }
  } else {
    fail("an optimizer's save wrote a value of type {}, which checkpoints cannot hold",
         value.tagKind());
  }
  return container;
}

c10::TypePtr element_type(const std::string& kind) {
  for (const c10::TypePtr& type : std::initializer_list<c10::TypePtr>{
           c10::TensorType::get(), c10::IntType::get(), c10::FloatType::get(), c10::BoolType::get(),
           c10::StringType::get()}) {
    if (kind == "list of " + type->str()) return type;
  }
  return c10::AnyType::get();
}

struct ArchiveBuilder {
  const ParameterNames& names;
  torch::Device device;

  c10::IValue item(const State& container, const std::string& key) const {
    const auto& held = entries(container).at(key).held;
    if (const auto* flag = std::get_if<bool>(&held)) return *flag;
    if (const auto* whole = std::get_if<int64_t>(&held)) return *whole;
    if (const auto* real = std::get_if<double>(&held)) return *real;
    if (const auto* text = std::get_if<std::string>(&held)) return name_to_address(*text, names);
    if (!std::holds_alternative<Tree>(held)) return build(container.get<State>(key));
    const auto tensor = container.get<torch::Tensor>(key);
    return tensor.defined() && tensor.is_floating_point() ? tensor.to(device) : tensor;
  }

  c10::IValue build(const State& container) const {
    const auto kind = container.get<std::string>("kind");
    std::vector<c10::IValue> items;
    while (container.contains(std::to_string(items.size())))
      items.push_back(item(container, std::to_string(items.size())));
    if (kind == "none") return {};
    if (kind == "tuple") return c10::ivalue::Tuple::create(std::move(items));
    if (kind == "archive") {
      OutputArchive archive;
      for (size_t i = 0; i < items.size(); ++i) {
        archive.write(name_to_address(container.get<std::string>(fmt::format("key {}", i)), names),
                      items[i]);
      }
      return contents_of(archive)._ivalue();
    }
    c10::impl::GenericList list(element_type(kind));
    for (const c10::IValue& one : items) list.push_back(one);
    return list;
  }
};

}  // namespace

State save_through_archive(const torch::optim::Optimizer& optimizer, const ParameterNames& names) {
  OutputArchive archive;
  optimizer.save(archive);
  const c10::IValue contents = contents_of(archive)._ivalue();
  if (contents.toObjectRef().slots().empty()) return {};
  return *std::get<std::shared_ptr<const State>>(from_ivalue(contents, names).held);
}

void load_through_archive(torch::optim::Optimizer& optimizer, const State& state,
                          const ParameterNames& names) {
  const auto& first_group = optimizer.param_groups().front().params();
  const ArchiveBuilder builder{
      .names = names,
      .device = first_group.empty() ? torch::Device(at::kCPU) : first_group.front().device()};
  InputArchive archive;
  contents_of(archive) = builder.build(state).toModule();
  optimizer.load(archive);
}

}  // namespace fulgur::detail
