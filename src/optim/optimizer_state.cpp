#include "optim/optimizer_state.h"

#include <array>
#include <set>

#include "core/fail.h"
#include "core/state_tensors.h"
#include "core/text.h"
#include "optim/archive_state.h"
#include "optim/optimizer_fields.h"

namespace fulgur::detail {

namespace optim = torch::optim;

namespace {

template <class T>
concept Optional = requires(T value) { value.has_value(); };
template <class T>
concept TensorSequence = std::same_as<typename T::value_type, torch::Tensor> && !Optional<T>;

template <class T>
void put(State& state, const char* name, const T& value) {
  if constexpr (Optional<T>) {
    if (value) put(state, name, *value);
  } else if constexpr (TensorSequence<T>) {
    state.set(name, list({value.begin(), value.end()}));
  } else {
    state.set(name, value);
  }
}

template <class T>
void take(const State& state, const char* name, T& value) {
  if constexpr (Optional<T>) {
    value.reset();
    if (state.contains(name)) take(state, name, value.emplace());
  } else if constexpr (TensorSequence<T>) {
    const auto items = state.get<Tree>(name);
    for (size_t i = 0; i < items.num_children(); ++i)
      value.push_back(items[i].empty() ? torch::Tensor() : items[i].tensor());
  } else {
    value = state.get<T>(name);
  }
}

/// Saves and loads the parts of one of LibTorch's optimizers.
struct Codec {
  const std::type_info& type;
  State (*save_options)(optim::OptimizerOptions&);
  void (*load_options)(optim::OptimizerOptions&, const State&);
  State (*save_state)(optim::OptimizerParamState&);
  std::unique_ptr<optim::OptimizerParamState> (*load_state)(const State&);
};

template <class Derived, class Base>
State save_fields(Base& object) {
  State state;
  visit_fields(static_cast<Derived&>(object),
               [&](const char* name, auto& value) { put(state, name, value); });
  return state;
}

template <class Derived, class Base>
void load_fields(Base& object, const State& state) {
  visit_fields(static_cast<Derived&>(object),
               [&](const char* name, auto& value) { take(state, name, value); });
}

template <class Optimizer, class Options, class ParamState>
Codec codec() {
  return {.type = typeid(Optimizer),
          .save_options = save_fields<Options>,
          .load_options = load_fields<Options>,
          .save_state = save_fields<ParamState>,
          .load_state = [](const State& state) -> std::unique_ptr<optim::OptimizerParamState> {
            auto loaded = std::make_unique<ParamState>();
            load_fields<ParamState>(*loaded, state);
            return loaded;
          }};
}

const Codec* codec_for(const optim::Optimizer& optimizer) {
  static const std::array codecs = {
      codec<optim::SGD, optim::SGDOptions, optim::SGDParamState>(),
      codec<optim::Adam, optim::AdamOptions, optim::AdamParamState>(),
      codec<optim::AdamW, optim::AdamWOptions, optim::AdamWParamState>(),
      codec<optim::Adagrad, optim::AdagradOptions, optim::AdagradParamState>(),
      codec<optim::RMSprop, optim::RMSpropOptions, optim::RMSpropParamState>(),
      codec<optim::LBFGS, optim::LBFGSOptions, optim::LBFGSParamState>()};
  for (const Codec& known : codecs) {
    if (known.type == typeid(optimizer)) return &known;
  }
  return nullptr;
}

/// Of a user's options, only the learning rate is within reach, and only if they offer it.
State save_rate(optim::OptimizerOptions& options) {
  try {
    return {{"lr", options.get_lr()}};
  } catch (const c10::Error&) {
    return {};
  }
}

State save_groups(const optim::Optimizer& optimizer, const Codec* codec,
                  const ParameterNames& names) {
  State groups;
  for (size_t i = 0; const auto& group : optimizer.param_groups()) {
    State members;
    for (size_t position = 0; const torch::Tensor& parameter : group.params()) {
      members.set(std::to_string(position++), *names.name_of(parameter.unsafeGetTensorImpl()));
    }
    const auto options = group.options().clone();
    groups.set(std::to_string(i++),
               State{{"parameters", members},
                     {"options", codec ? codec->save_options(*options) : save_rate(*options)}});
  }
  return groups;
}

/// Adds the groups that a hook had added, and sets all options. False if the parameters differ.
bool load_groups(optim::Optimizer& optimizer, const State& groups, const Codec* codec,
                 const ParameterNames& names) {
  std::set<const void*> present;
  for (const auto& group : optimizer.param_groups()) {
    for (const auto& parameter : group.params()) present.insert(parameter.unsafeGetTensorImpl());
  }
  const auto is_same = [](const torch::Tensor& a, const torch::Tensor& b) { return a.is_same(b); };
  const auto is_new = [&](const torch::Tensor& one) {
    return one.defined() && !present.contains(one.unsafeGetTensorImpl());
  };

  bool same = groups.keys().size() >= optimizer.param_groups().size();
  for (size_t i = 0; groups.contains(std::to_string(i)); ++i) {
    const auto saved = groups.get<State>(std::to_string(i));
    const auto members = saved.get<State>("parameters");
    std::vector<torch::Tensor> parameters;
    while (members.contains(std::to_string(parameters.size()))) {
      parameters.push_back(
          names.named(members.get<std::string>(std::to_string(parameters.size()))));
    }
    if (i == optimizer.param_groups().size()) {
      if (!std::ranges::all_of(parameters, is_new)) return false;
      optimizer.add_param_group(parameters);
    }
    auto& group = optimizer.param_groups()[i];
    same = same && std::ranges::equal(group.params(), parameters, is_same);
    const auto options = saved.get<State>("options");
    if (codec) {
      codec->load_options(group.options(), options);
    } else if (options.contains("lr") && group.options().get_lr() != options.get<double>("lr")) {
      group.options().set_lr(options.get<double>("lr"));
    }
  }
  return same;
}

/// State follows its parameter to its device and precision.
State moved_to(const torch::Tensor& parameter, const State& state) {
  return map_tensors(state, [&](const torch::Tensor& tensor) {
    return tensor.to(parameter.device(), tensor.is_floating_point() && parameter.is_floating_point()
                                             ? parameter.scalar_type()
                                             : tensor.scalar_type());
  });
}

}  // namespace

ParameterNames::ParameterNames(const torch::OrderedDict<std::string, torch::Tensor>& of_module,
                               const optim::Optimizer& optimizer) {
  for (const auto& named : of_module) add(named.key(), named.value());
  for (size_t position = 0; const auto& group : optimizer.param_groups()) {
    for (const torch::Tensor& parameter : group.params())
      add(fmt::format("#{}", position++), parameter);
  }
}

void ParameterNames::add(const std::string& name, const torch::Tensor& parameter) {
  if (names_.emplace(parameter.unsafeGetTensorImpl(), name).second)
    parameters_.emplace(name, parameter);
}

const std::string* ParameterNames::name_of(const void* address) const {
  const auto found = names_.find(address);
  return found == names_.end() ? nullptr : &found->second;
}

torch::Tensor ParameterNames::named(const std::string& name) const {
  const auto found = parameters_.find(name);
  return found == parameters_.end() ? torch::Tensor() : found->second;
}

bool is_stock(const optim::Optimizer& optimizer) { return codec_for(optimizer) != nullptr; }

State save_optimizer(const optim::Optimizer& optimizer, const ParameterNames& names) {
  const Codec* codec = codec_for(optimizer);
  State state{{"type", type_name(typeid(optimizer))},
              {"groups", save_groups(optimizer, codec, names)}};
  if (codec) {
    State of_parameters;
    for (const auto& [address, held] : optimizer.state()) {
      if (const std::string* name = names.name_of(address))
        of_parameters.set(*name, codec->save_state(*held));
    }
    state.set("state", of_parameters);
    return state;
  }
  const State archive = save_through_archive(optimizer, names);
  const auto* stateful = dynamic_cast<const Stateful*>(&optimizer);
  state.set("archive", archive);
  state.set("own", stateful ? state_of(*stateful) : State());
  state.set("unsaved", archive.empty() && !stateful);
  return state;
}

std::string load_optimizer(optim::Optimizer& optimizer, const State& state,
                           const ParameterNames& names) {
  if (const auto saved = state.get<std::string>("type"); saved != type_name(typeid(optimizer))) {
    return fmt::format("was a {}, so it starts afresh", saved);
  }
  const Codec* codec = codec_for(optimizer);
  const bool same_parameters = load_groups(optimizer, state.get<State>("groups"), codec, names);
  if (codec) {
    const auto of_parameters = state.get<State>("state");
    for (const auto& group : optimizer.param_groups()) {
      for (const torch::Tensor& parameter : group.params()) {
        void* address = parameter.unsafeGetTensorImpl();
        if (const std::string& name = *names.name_of(address); of_parameters.contains(name)) {
          optimizer.state()[address] =
              codec->load_state(moved_to(parameter, of_parameters.get<State>(name)));
        }
      }
    }
    return same_parameters ? "" : "has other parameters or groups now; new parameters start afresh";
  }

  if (!same_parameters) return "has other parameters or groups now, so it starts afresh";
  if (state.get<bool>("unsaved")) {
    return "has no save and load and is not Stateful, so any state of its own starts afresh";
  }
  if (const auto archive = state.get<State>("archive"); !archive.empty())
    load_through_archive(optimizer, archive, names);
  if (auto* stateful = dynamic_cast<Stateful*>(&optimizer);
      stateful && !state.get<State>("own").empty()) {
    stateful->load_state(state.get<State>("own"));
  }
  return "";
}

}  // namespace fulgur::detail
