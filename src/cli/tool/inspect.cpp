#include <c10/util/accumulate.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <system_error>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "checkpoint/base_checksums.h"
#include "checkpoint/weight_sets.h"
#include "checkpoint/weights_file.h"
#include "cli/checkpoints.h"
#include "cli/process.h"
#include "cli/tool/subcommand.h"
#include "core/text.h"
#include "core/unicode.h"

namespace fulgur::detail {

namespace {

using Json = nlohmann::ordered_json;
using Rows = std::vector<Words>;

Json json_of(const Tree& tree) {
  constexpr int64_t most_elements = 1000;
  if (tree.kind() == Tree::Kind::nothing) return nullptr;
  if (tree.kind() == Tree::Kind::dict) {
    Json object = Json::object();
    for (const std::string& key : tree.keys()) object[key] = json_of(tree[key]);
    return object;
  }
  Json items = Json::array();
  if (tree.kind() == Tree::Kind::list) {
    for (size_t i = 0; i < tree.num_children(); ++i) items.push_back(json_of(tree[i]));
    return items;
  }
  const torch::Tensor tensor = tree.tensor();
  if (tensor.numel() > most_elements || tensor.numel() == 0 || tensor.is_complex() ||
      tensor.layout() != at::kStrided) {
    return tree.to_string();
  }
  if (tensor.dim() > 0) {
    for (const torch::Tensor& row : tensor.unbind()) items.push_back(json_of(Tree(row)));
    return items;
  }
  if (tensor.scalar_type() == at::kBool) return tensor.item<bool>();
  return tensor.is_floating_point() ? Json(tree.number()) : Json(tensor.item<int64_t>());
}

Json json_of(const State& state) {
  Json object = Json::object();
  for (const auto& [name, value] : entries(state)) {
    object[name] = std::visit(
        []<class T>(const T& held) -> Json {
          if constexpr (std::is_same_v<T, std::shared_ptr<const State>>) {
            return json_of(*held);
          } else if constexpr (std::is_same_v<T, Tree>) {
            return json_of(held);
          } else {
            return held;
          }
        },
        value.held);
  }
  return object;
}

Json describe_optimizer(const State& saved) {
  Json optimizer{{"type", saved.get<std::string>("type")},
                 {"steps", saved.get<int64_t>("steps")},
                 {"schedule", nullptr},
                 {"groups", Json::array()}};
  if (saved.contains("schedule"))
    optimizer["schedule"] = saved.get<State>("schedule").get<std::string>("type");
  const auto groups = saved.get<State>("groups");
  for (size_t i = 0; groups.contains(std::to_string(i)); ++i) {
    const auto group = groups.get<State>(std::to_string(i));
    optimizer["groups"].push_back({{"parameters", group.get<State>("parameters").keys().size()},
                                   {"options", json_of(group.get<State>("options"))}});
  }
  return optimizer;
}

Json describe_base(const BaseChecksums& base) {
  if (base.empty()) return nullptr;
  double elements = 0;
  for (const auto& entry : base)
    elements += static_cast<double>(c10::multiply_integers(stored_checksum(entry.second).shape));
  return {{"checksum", overall_checksum(base)},
          {"tensors", base.size()},
          {"elements", static_cast<int64_t>(std::min(elements, 1e18))}};
}

Json describe_tensors(const StoredWeights& weights) {
  Json tensors = Json::array();
  for (const auto& [name, weight] : weights) {
    if (!weight.checksum.empty()) continue;
    tensors.push_back({{"name", name},
                       {"dtype", c10::getDtypeNames(weight.type).first},
                       {"shape", weight.shape}});
  }
  return tensors;
}

/// A file of weights from Python, or from `fulgur export`.
Json describe_weights(const WeightsFile& file, const std::string& key) {
  const StateDict found = file.state_dict(key);
  BaseChecksums base;
  file.guarded([&] {
    for (const auto& [name, weight] : found.weights) {
      if (weight.verify) weight.verify();
      if (!weight.checksum.empty()) base.emplace(name, weight.checksum);
    }
  });
  return {{"path", file.path().string()},
          {"format", file.format()},
          {"shards", file.num_shards()},
          {"key", found.key},
          {"other_keys", found.other_keys},
          {"base", describe_base(base)},
          {"hyperparameters", json_of(file.hyperparameters())},
          {"tensors", describe_tensors(found.weights)}};
}

Json describe_checkpoint(const CheckpointFile& file) {
  const State progress = file.read("progress");
  Json facts{{"path", file.path().string()},
             {"bytes", file.bytes()},
             {"shards", file.num_shards()},
             {"intact", true},
             {"format", file.version()},
             {"base", describe_base(file.base())},
             {"epoch", progress.get<int64_t>("epoch")},
             {"global_step", progress.get<int64_t>("global_step")},
             {"seed", progress.get<uint64_t>("seed")},
             {"resumable", file.contains("optimizers")},
             {"weight_keys", WeightSets(file).keys()},
             {"unregistered_tensors", file.keys("unregistered").size()},
             {"metrics", Json::object()},
             {"hyperparameters", json_of(file.read("hparams"))},
             {"optimizers", Json::array()},
             {"tensors", Json::array()}};
  for (const auto& [name, value] : metrics_in(file)) facts["metrics"][name] = value;
  const State optimizers = file.read(
      "optimizers", [](std::span<const std::string> path, State state) -> std::optional<State> {
        // The parameters' state is not shown, and may be more than one process can hold.
        return path.size() == 3 && path[1] == "state" ? std::nullopt
                                                      : std::optional(std::move(state));
      });
  for (size_t i = 0; optimizers.contains(std::to_string(i)); ++i)
    facts["optimizers"].push_back(describe_optimizer(optimizers.get<State>(std::to_string(i))));
  facts["tensors"] = describe_tensors(file.weights());
  return facts;
}

std::string dumped(const Json& value, int indent = -1) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

/// On one line, and without the control characters that would upset a terminal.
std::string shown(const Json& value) {
  constexpr size_t most_bytes = 200;
  if (value.is_number_float()) return fmt::format("{:.6g}", value.get<double>());
  std::string text = dumped(value);
  if (value.is_string()) text = text.substr(1, text.size() - 2);
  return text.size() > most_bytes ? valid_utf8(text, most_bytes) + "..." : text;
}

void add_entries(Rows& rows, const Json& object, const std::string& prefix = "") {
  for (const auto& entry : object.items()) {
    if (entry.value().is_object()) {
      add_entries(rows, entry.value(), prefix + entry.key() + ".");
    } else {
      rows.push_back({shown(prefix + entry.key()), shown(entry.value())});
    }
  }
}

Rows optimizer_rows(const Json& optimizers) {
  Rows rows;
  for (const Json& optimizer : optimizers) {
    const Json& schedule = optimizer["schedule"];
    rows.push_back({shown(optimizer["type"]) + ", " + counted(optimizer["steps"], "step") +
                    (schedule.is_null() ? "" : ", scheduled by " + shown(schedule))});
    for (const Json& group : optimizer["groups"]) {
      Words options;
      for (const auto& entry : group["options"].items())
        options.push_back(shown(entry.key()) + "=" + shown(entry.value()));
      rows.push_back({fmt::format("  {}: {}", counted(group["parameters"], "tensor"),
                                  fmt::join(options, " "))});
    }
  }
  return rows;
}

Rows weight_rows(const Json& facts) {
  Rows rows;
  for (const Json& key : facts["weight_keys"]) {
    if (facts["weight_keys"].size() == 1) break;
    rows.push_back({shown(key), key == "training"  ? "what the optimizers work on"
                                : key == "average" ? "the averaged weights that validation scores"
                                                   : "those of one WeightAveraging"});
  }
  if (const int64_t count = facts["unregistered_tensors"]; count > 0)
    rows.push_back({"(none)", counted(count, "trained tensor") + " outside the module"});
  return rows;
}

Rows summary_rows(const Json& facts) {
  const Words format{"format",
                     shown(facts["format"]) +
                         (facts["shards"] > 0 ? ", in " + counted(facts["shards"], "shard") : "")};
  if (!facts.contains("epoch")) {
    Rows rows{format};
    if (!shown(facts["key"]).empty()) rows.push_back({"key", shown(facts["key"])});
    for (const Json& key : facts["other_keys"]) rows.push_back({"other --key", shown(key)});
    return rows;
  }
  return {{"integrity", "intact: the checksum matches all " + counted(facts["bytes"], "byte")},
          format,
          {"epoch", shown(facts["epoch"]) + " completed"},
          {"global_step", shown(facts["global_step"])},
          {"seed", shown(facts["seed"])},
          {"resumable", facts["resumable"] ? "yes" : "no, it has no optimizers"}};
}

std::string report_on(const Json& facts) {
  std::string text = short_path(facts["path"].get<std::string>()) + "\n";
  text += table(summary_rows(facts), 2);
  const auto add_section = [&](const std::string& title, const Rows& rows) {
    if (!rows.empty()) text += fmt::format("\n\n{}\n{}", title, table(rows, 3));
  };
  Rows metrics, hyperparameters, tensors;
  add_entries(metrics, facts.value("metrics", Json::object()));
  add_entries(hyperparameters, facts["hyperparameters"]);
  int64_t elements = 0;
  for (const Json& tensor : facts["tensors"]) {
    const auto shape = tensor["shape"].get<std::vector<int64_t>>();
    elements += c10::multiply_integers(shape);
    tensors.push_back({shown(tensor["name"]), shown(tensor["dtype"]), fmt::format("{}", shape)});
  }
  if (const Json& base = facts["base"]; !base.is_null()) {
    add_section("Base weights, which the file leaves out",
                {{"size", counted(base["tensors"], "tensor") + ", with " +
                              counted(base["elements"], "element")},
                 {"checksum", shown(base["checksum"])}});
  }
  if (facts.contains("weight_keys"))
    add_section("Weights, by the --key that exports them", weight_rows(facts));
  add_section("Metrics", metrics);
  add_section("Hyperparameters", hyperparameters);
  add_section("Optimizers", optimizer_rows(facts.value("optimizers", Json::array())));
  add_section(fmt::format("Tensors ({}, with {})", tensors.size(), counted(elements, "element")),
              tensors);
  return text + "\n";
}

Json describe_file(const std::filesystem::path& path, const std::string& key) {
  if (std::error_code unknown; !exists(path, unknown))
    return describe_checkpoint(named_checkpoint(path));
  const WeightsFile file(path);
  return file.checkpoint() ? describe_checkpoint(*file.checkpoint()) : describe_weights(file, key);
}

}  // namespace

void inspect_checkpoint(const Words& arguments) {
  bool as_json = false;
  std::string key;
  const auto paths = read_arguments(
      arguments,
      {.usage = "fulgur inspect CHECKPOINT [FLAG...]",
       .description =
           "Checks every byte of a checkpoint, and shows what it holds. It also lists the tensors "
           "of\nsafetensors and torch.save files. A run's folder "
           "stands for its best checkpoint;\nbest and last for those of the newest run here."},
      {switch_flag({"json", as_json, "Print one JSON object"}),
       Setting::of({"key", key, "The entry to list, in a file of torch.save"})});
  if (!paths) return;
  if (paths->size() != 1)
    fail_usage("inspect needs one checkpoint: a file, a run's folder, best or last");
  const Json facts = describe_file(paths->front(), key);
  print_out(as_json ? dumped(facts, 2) + "\n" : report_on(facts));
}

}  // namespace fulgur::detail
