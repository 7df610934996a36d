// One measurement of Fulgur on distilgpt2 with LoRA, with its defaults on: job.json in, result.json
// out. lora_step.py prepares it, and peft_main.py is its rival.
#include <fulgur/fulgur.h>
#include <nlohmann/json.hpp>

#include <fstream>

#include "../step_timer.h"
#include "../tensor_file.h"

namespace {

using nlohmann::json;

struct LanguageModel : fulgur::Module {
  explicit LanguageModel(const std::filesystem::path& archive)
      : net(register_module("net", fulgur::load_exported(archive))) {
    fulgur::add_lora(net, {.alpha = 16, .dropout = 0.05, .rank = 8, .targets = {"*.c_attn"}});
  }

  torch::Tensor loss(const torch::Tensor& rows) {
    const torch::Tensor logits = net(rows.slice(1, 0, -1));
    return torch::cross_entropy_loss(logits.flatten(0, 1), rows.slice(1, 1).flatten());
  }

  fulgur::Output training_step(const fulgur::Batch& batch, fulgur::Step& step) override {
    if (!step.verifying()) {
      timer.tick();
      // For the same dropout masks as in Python.
      torch::manual_seed(step.global_step());
    }
    torch::Tensor train_loss = loss(batch[0].tensor());
    step.log("train_loss", train_loss, {.prog_bar = true});
    return train_loss;
  }

  void configure_optimizers(fulgur::Optimizers& optimizers) override {
    optimizers.add<torch::optim::AdamW>(parameters(), learning_rate);
  }

  fulgur::ExportedModule net;
  double learning_rate = 0;
  bench::StepTimer timer;
};

}  // namespace

int main() {
  const json job = json::parse(std::ifstream("job.json"));
  const std::filesystem::path data = job.at("data");
  const int64_t warm_up_steps = job.at("warm_up_steps");
  const int64_t total_steps = warm_up_steps + job.at("timed_steps").get<int64_t>() + 1;
  fulgur::seed_everything(0);
  LanguageModel model(data / "distilgpt2.pt2");
  model.learning_rate = job.at("learning_rate");
  model.timer = {
      .warm_up_steps = warm_up_steps, .total_steps = total_steps, .reports_warmth = true};

  json result;
  if (job.at("loop") == "prepare") {
    fulgur::save_lora(model.net, data / "adapter");
  } else {
    fulgur::Trainer trainer({.max_steps = total_steps});
    fulgur::TensorDataset rows(fulgur::list({bench::read_tensor(data / "train")}));
    trainer.fit(model, fulgur::DataLoader(std::move(rows), {.batch_size = job.at("batch_size")}));
    result = {{"steps", model.timer.steps},
              {"second_step_at", model.timer.second_step_at},
              {"warm_at", model.timer.warm_at},
              {"last_step_at", model.timer.last_step_at},
              {"ended_at", bench::now()},
              {"replayed_steps", trainer.replay_report().replayed_steps},
              {"peak_mb", bench::megabytes("VmHWM")}};
  }

  const torch::NoGradGuard no_grad;
  model.eval();
  result["loss"] = model.loss(bench::read_tensor(data / "probe")).item<double>();
  std::ofstream("result.json") << result;
}
