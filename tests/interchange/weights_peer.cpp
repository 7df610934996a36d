// The C++ side of the checks here. Each line of input is a job in JSON: build a model, then load,
// train, run and save it as asked. Each line of output is a job's result.
#include <fulgur/fulgur.h>
#include <nlohmann/json.hpp>

#include <iostream>

#include "checkpoint/python/types.h"
#include "fine_tune/resnet.h"

namespace {

using nlohmann::json;

/// As in models.py.
struct Net final : fulgur::Module {
  Net() {
    unembed->register_parameter("weight", embed->weight);
    register_buffer("mask", torch::ones({4, 4}, torch::kBool).triu(1));
  }

  torch::Tensor forward(const torch::Tensor& images) {
    auto x = body->forward(images).flatten(2).permute({2, 0, 1});
    x = std::get<0>(lstm(x));
    x = std::get<0>(attention(x, x, x));
    return torch::linear(norm(x).mean(0), embed->weight);
  }

  fulgur::Output training_step(const fulgur::Batch& batch, fulgur::Step& /*step*/) override {
    return forward(batch.tensors<1>()[0]).square().mean();
  }

  void configure_optimizers(fulgur::Optimizers& optimizers) override {
    optimizers.add<torch::optim::Adam>(parameters(), 1e-2);
  }

  nn::Sequential body =
      register_module("body", nn::Sequential(nn::Conv2d(3, 4, 3), nn::BatchNorm2d(4), nn::ReLU()));
  nn::LSTM lstm = register_module("lstm", nn::LSTM(4, 6));
  nn::MultiheadAttention attention = register_module("attention", nn::MultiheadAttention(6, 2));
  nn::LayerNorm norm = register_module("norm", nn::LayerNorm(nn::LayerNormOptions({6})));
  nn::Embedding embed = register_module("embed", nn::Embedding(5, 6));
  std::shared_ptr<nn::Module> unembed = register_module("unembed", std::make_shared<nn::Module>());
};

struct ImageNetClassifier final : nn::Module {
  torch::Tensor forward(const torch::Tensor& images) { return head(backbone->forward(images)); }

  std::shared_ptr<ResNet18> backbone = register_module("backbone", std::make_shared<ResNet18>());
  nn::Linear head = register_module("head", nn::Linear(ResNet18::features, 1000));
};

c10::ScalarType dtype_of(const std::string& name) {
  using fulgur::detail::PythonType;
  return std::ranges::find(fulgur::detail::python_types, name, &PythonType::dtype)->type;
}

/// A buffer for each entry of {name: [dtype, shape, layout]}.
struct Buffers final : nn::Module {
  explicit Buffers(const json& entries) {
    for (const auto& [name, entry] : entries.items()) {
      torch::Tensor buffer = torch::empty(entry[1].get<std::vector<int64_t>>(), dtype_of(entry[0]));
      if (entry[2] == "sparse_coo") buffer = buffer.zero_().to_sparse();
      if (entry[2] == "sparse_csr") buffer = buffer.zero_().to_sparse_csr();
      register_buffer(name, buffer);
    }
  }
};

torch::Tensor images_of(const json& job) {
  Buffers holder({{"images", job["images"]["like"]}});
  fulgur::load_weights(holder, job["images"]["path"].get<std::string>());
  return holder.buffers()[0];
}

template <class Model>
json carry_out(const json& job, Model& model) {
  json result = json::object();
  if (job.contains("dtype")) model.to(dtype_of(job["dtype"]));
  if (job.value("channels_last", false)) {
    for (const torch::Tensor& weight : model.parameters()) {
      if (weight.dim() == 4) weight.set_data(weight.contiguous(at::MemoryFormat::ChannelsLast));
    }
  }
  if (job.contains("load")) {
    const fulgur::LoadReport report = fulgur::load_weights(
        model, job["load"].get<std::string>(),
        {.key = job.value("key", ""),
         .prefixes = job.value("prefixes", std::map<std::string, std::string>()),
         .strict = job.value("strict", true)});
    result["report"] = report.to_string();
  }
  if constexpr (std::is_same_v<Model, Net>) {
    if (job.contains("train_in")) {
      fulgur::Trainer({.default_root_dir = job["train_in"].get<std::string>(),
                       .enable_model_summary = false,
                       .enable_progress_bar = false,
                       .max_epochs = 2})
          .fit(model,
               fulgur::DataLoader(fulgur::TensorDataset({images_of(job)}), {.batch_size = 4}));
    }
  }
  if constexpr (!std::is_same_v<Model, Buffers>) {
    if (job.contains("images")) {
      model.eval();
      const torch::Tensor logits = model.forward(images_of(job)).detach().to(torch::kDouble);
      const auto* first = logits.const_data_ptr<double>();
      result["logits"] = std::vector(first, first + logits.numel());
    }
  }
  for (const std::string path : job.value("save", json::array())) fulgur::save_weights(model, path);
  return result;
}

json carry_out(const json& job) {
  const auto with = [&](auto&& model) { return carry_out(job, model); };
  if (job["model"] == "net") return with(Net());
  if (job["model"] == "resnet") return with(ImageNetClassifier());
  if (job["model"].is_object()) return with(Buffers(job["model"]));

  const fulgur::State found = fulgur::read_hyperparameters(job["load"].get<std::string>());
  return {{"keys", found.keys()},
          {"width", found.get<int>("width")},
          {"rate", found.get<double>("rate")}};
}

}  // namespace

int main() {
  for (std::string line; std::getline(std::cin, line);) {
    try {
      std::cout << carry_out(json::parse(line));
    } catch (const fulgur::Error& error) {
      std::cout << json{{"error", error.what()}};
    }
    std::cout << '\n' << std::flush;
  }
}
