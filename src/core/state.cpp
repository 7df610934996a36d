#include "fulgur/core/state.h"

#include <array>

#include "core/fail.h"
#include "core/state_tensors.h"
#include "core/text.h"

namespace fulgur {

namespace detail {

StateValue::StateValue(const char* text) : held(std::string(text)) {}
StateValue::StateValue(std::string_view text) : held(std::string(text)) {}
StateValue::StateValue(std::string text) : held(std::move(text)) {}
StateValue::StateValue(torch::Tensor tensor) : held(Tree(std::move(tensor))) {}
StateValue::StateValue(Tree tree) : held(std::move(tree)) {}
StateValue::StateValue(State state) : held(std::make_shared<const State>(std::move(state))) {}

const StateEntries& entries(const State& state) { return state.entries_; }

}  // namespace detail

namespace {

template <class T>
const T& held_as(const detail::StateValue& value, std::string_view name, std::string_view wanted) {
  if (const T* held = std::get_if<T>(&value.held)) return *held;
  constexpr std::array kinds = {"a bool", "an integer",       "a real number",
                                "text",   "a tensor or tree", "a State"};
  detail::fail("State: \"{}\" holds {}, not {}", name, kinds.at(value.held.index()), wanted);
}

}  // namespace

State::State(std::initializer_list<std::pair<std::string, detail::StateValue>> entries) {
  for (const auto& [name, value] : entries) set(name, value);
}

void State::set(std::string name, detail::StateValue value) {
  entries_.insert_or_assign(std::move(name), std::move(value));
}

bool State::contains(std::string_view name) const { return entries_.contains(name); }

bool State::empty() const { return entries_.empty(); }

std::vector<std::string> State::keys() const {
  std::vector<std::string> names;
  names.reserve(entries_.size());
  for (const auto& entry : entries_) names.push_back(entry.first);
  return names;
}

State State::clone() const {
  return detail::map_tensors(*this,
                             [](const torch::Tensor& tensor) { return tensor.detach().clone(); });
}

const detail::StateValue& State::find(std::string_view name) const {
  const auto found = entries_.find(name);
  if (found == entries_.end()) {
    detail::fail("State: no entry \"{}\"; the entries are: {}", name, detail::join_names(keys()));
  }
  return found->second;
}

int64_t State::get_integer(std::string_view name) const {
  const auto& value = find(name);
  if (const auto* flag = std::get_if<bool>(&value.held)) return static_cast<int64_t>(*flag);
  return held_as<int64_t>(value, name, "an integer");
}

double State::get_real(std::string_view name) const {
  const auto& value = find(name);
  if (const auto* whole = std::get_if<int64_t>(&value.held)) return static_cast<double>(*whole);
  return held_as<double>(value, name, "a number");
}

std::string State::get_text(std::string_view name) const {
  return held_as<std::string>(find(name), name, "text");
}

torch::Tensor State::get_tensor(std::string_view name) const {
  const Tree& tree = held_as<Tree>(find(name), name, "a tensor");
  return tree.kind() == Tree::Kind::nothing ? torch::Tensor() : tree.tensor();
}

Tree State::get_tree(std::string_view name) const {
  return held_as<Tree>(find(name), name, "a tree");
}

State State::get_state(std::string_view name) const {
  return *held_as<std::shared_ptr<const State>>(find(name), name, "a State");
}

Stateful::~Stateful() = default;
void Stateful::save_state(State& /*state*/) const {}
void Stateful::load_state(const State& /*state*/) {}

}  // namespace fulgur
