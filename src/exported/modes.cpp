#include <algorithm>
#include <map>
#include <set>
#include <span>

#include "checkpoint/weights.h"
#include "core/fail.h"
#include "exported/operators.h"
#include "exported/passes.h"

namespace fulgur::detail::exported {

namespace {

using Behavior = EvalBehavior::Kind;
using WeightsBySlot = std::map<Slot, const Weight*>;

WeightsBySlot weights_by_slot(const Program& program) {
  WeightsBySlot weights;
  for (const Weight& weight : program.weights) weights.emplace(weight.slot, &weight);
  return weights;
}

const Weight* weight_in(const WeightsBySlot& weights, const Operand& operand) {
  const auto found = weights.find(operand.slot);
  return operand.kind == Operand::Kind::tensor && found != weights.end() ? found->second : nullptr;
}

const Operand* argument_named(const Node& node, std::string_view name) {
  const std::optional<int> index = node.op->schema().argumentIndexWithName(name);
  return index ? &node.arguments[*index] : nullptr;
}

bool is_zero(const Operand& operand) {
  return operand.kind == Operand::Kind::constant && operand.constant.isScalar() &&
         !operand.constant.toScalar().toBool();
}

/// The argument that is false or 0 in eval mode, if the call has one.
std::optional<int> mode_argument(const Node& node) {
  if (node.kind != Node::Kind::aten) return std::nullopt;
  // A norm without running statistics uses the batch's in both modes.
  const Operand* statistics = argument_named(node, "running_mean");
  if (statistics && statistics->is_none()) return std::nullopt;
  for (const std::string_view name : {"train", "training", "use_input_stats", "dropout_p"}) {
    if (const auto index = node.op->schema().argumentIndexWithName(name)) return index;
  }
  return std::nullopt;
}

bool is_random(const Node& node) {
  return node.kind == Node::Kind::aten && node.op->hasTag(at::Tag::nondeterministic_seeded);
}

bool has_one_tensor_result(const Node& node) {
  return node.results.size() == 1 && node.results[0].kind == Operand::Kind::tensor;
}

class ModeSwitcher {
 public:
  explicit ModeSwitcher(const Program& program)
      : modules_(program.modules), weights_(weights_by_slot(program)), reads_(program.num_slots) {
    const auto count = [&](Slot slot) { ++reads_[slot]; };
    for (const Node& node : program.main.nodes) for_each_read(node, count);
    for (const Operand& output : program.main.outputs) for_each_slot(output, count);
  }

  void add_switches(Block& block) const {
    for (auto first = block.nodes.begin(); first != block.nodes.end();) {
      const auto end = std::find_if(first, block.nodes.end(),
                                    [&](const Node& node) { return node.module != first->module; });
      const std::string& type = modules_[first->module].type;
      if (type.ends_with("DropPath") || type.ends_with("StochasticDepth")) bypass({first, end});
      first = end;
    }
    for (Node& node : block.nodes) {
      for (Block& inner : node.blocks) add_switches(inner);
      if (node.kind == Node::Kind::aten && node.in_eval.kind == Behavior::same) add_switch(node);
    }
  }

 private:
  void add_switch(Node& node) const {
    if (const std::optional<int> index = mode_argument(node)) {
      if (is_zero(node.arguments[*index])) return;
      const bool is_rate = node.arguments[*index].cast == Operand::Cast::floating;
      node.in_eval = {.kind = Behavior::replace_argument,
                      .argument = static_cast<size_t>(*index),
                      .value = {.constant = is_rate ? c10::IValue(0.0) : c10::IValue(false)}};
      const Operand* mean = argument_named(node, "running_mean");
      if (const Weight* weight = mean ? weight_in(weights_, *mean) : nullptr)
        node.module = weight->module;
    } else if (base_name(*node.op) == "add_" || base_name(*node.op) == "add") {
      const Weight* weight = weight_in(weights_, node.arguments[0]);
      if (!weight || !is_batch_count(weight->path) || !has_one_tensor_result(node)) return;
      node.in_eval = {.kind = Behavior::pass_through, .value = node.arguments[0]};
      node.module = weight->module;
    }
  }

  /// Stochastic depth is a Python branch, but such a module is known to be the identity in eval
  /// mode. That holds here if its nodes take one tensor and hand on only their last.
  void bypass(std::span<Node> nodes) const {
    if (std::ranges::none_of(nodes, is_random) || !has_one_tensor_result(nodes.back())) return;
    std::map<Slot, size_t> own_reads;
    std::set<Slot> inputs;
    for (const Node& node : nodes) {
      if (!has_one_tensor_result(node)) continue;
      if (node.kind != Node::Kind::aten) return;
      for (const Operand& argument : node.arguments) {
        if (argument.kind != Operand::Kind::tensor) continue;
        if (own_reads.contains(argument.slot)) {
          ++own_reads[argument.slot];
        } else {
          inputs.insert(argument.slot);
        }
      }
      if (&node != &nodes.back()) own_reads[node.results[0].slot] = 0;
    }
    const auto escapes = [&](const auto& entry) { return entry.second != reads_[entry.first]; };
    if (inputs.size() != 1 || std::ranges::any_of(own_reads, escapes)) return;

    for (Node& node : nodes) {
      if (has_one_tensor_result(node)) node.in_eval.kind = Behavior::skip;
    }
    nodes.back().in_eval = {.kind = Behavior::pass_through,
                            .value = {.kind = Operand::Kind::tensor, .slot = *inputs.begin()}};
  }

  const std::vector<ModuleInfo>& modules_;
  WeightsBySlot weights_;
  std::vector<size_t> reads_;
};

class FixedModeFinder {
 public:
  explicit FixedModeFinder(Program& program)
      : program_(program), aliases_(weights_by_slot(program)) {}

  void search() {
    search(program_.main);
    for (const Mutation& mutation : program_.mutations) {
      const auto target = aliases_.find(mutation.target);
      if (target != aliases_.end() &&
          weight_in(aliases_, program_.main.outputs[mutation.output]) != target->second) {
        note_update(*target->second);
      }
    }
  }

 private:
  void search(const Block& block) {
    for (const Node& node : block.nodes) {
      for (const Block& inner : node.blocks) search(inner);
      if (node.kind != Node::Kind::aten) continue;
      follow_aliases(node);
      if (node.in_eval.kind == Behavior::same) examine(node);
    }
  }

  void follow_aliases(const Node& node) {
    if (!has_one_tensor_result(node) || node.arguments.empty()) return;
    const Weight* weight = weight_in(aliases_, node.arguments[0]);
    if (weight && (node.op->schema().returns()[0].alias_info() ||
                   node.in_eval.kind == Behavior::pass_through)) {
      aliases_.emplace(node.results[0].slot, weight);
    }
  }

  void examine(const Node& node) {
    if (mode_argument(node)) {
      // A rate of 0 is the same in both modes, and attention's is all that an export records.
      for (const std::string_view rate : {"p", "dropout", "dropout_p"}) {
        const Operand* value = argument_named(node, rate);
        if (value && is_zero(*value)) return;
      }
      note(false, node.module, base_name(*node.op));
    } else if (is_random(node)) {
      note(true, node.module, fmt::format("draws random numbers ({})", base_name(*node.op)));
    } else if (!node.arguments.empty() &&
               node.op->schema().is_mutable({c10::SchemaArgType::input, 0})) {
      if (const Weight* weight = weight_in(aliases_, node.arguments[0])) note_update(*weight);
    }
  }

  void note_update(const Weight& weight) {
    note(true, weight.module, fmt::format("updates {}", weight.name));
  }

  void note(bool training, size_t module, std::string_view what) {
    program_.fixed_modes.push_back(
        {.training = training, .module = module, .what = std::string(what)});
  }

  Program& program_;
  WeightsBySlot aliases_;  ///< The weights' own slots, and those of their views.
};

}  // namespace

void add_mode_switches(Program& program) { ModeSwitcher(program).add_switches(program.main); }

void find_fixed_modes(Program& program) { FixedModeFinder(program).search(); }

}  // namespace fulgur::detail::exported
