// What a step asks of the device.
#pragma once

#include "pretend_gpu/counts.h"
#include "support/checked.h"
#include "support/models.h"

namespace support {

struct CountedStep {
  fulgur::TrainerOptions options{};
  bool weighs_tokens = false;
  bool is_manual = false;
  bool mixes_types = false;  ///< The extra parameters are float16, bfloat16 and float32 in turn.
  bool spans_buckets = false;
};

/// The kinds of step that must neither wait nor launch more for a larger model.
inline std::vector<CountedStep> ordinary_steps() {
  using enum fulgur::Precision;
  return {
      {},
      {.options = {.gradient_clip_val = 0.1}},
      {.options = {.gradient_clip_algorithm = fulgur::GradientClip::value,
                   .gradient_clip_val = 0.1}},
      {.options = {.precision = bf16_mixed}},
      {.options = {.on_non_finite = fulgur::NonFinite::skip}},
      {.options = {.precision = float16_mixed}},
      {.options = {.precision = float16_mixed}, .is_manual = true},
      {.weighs_tokens = true},
      {.options = {.accumulate_grad_batches = 2,
                   .gradient_clip_val = 0.1,
                   .precision = float16_mixed},
       .weighs_tokens = true},
      {.weighs_tokens = true, .is_manual = true},
      {.options = {.precision = float16_mixed}, .weighs_tokens = true, .is_manual = true},
      {.options = {.gradient_clip_algorithm = fulgur::GradientClip::value,
                   .gradient_clip_val = 0.1},
       .mixes_types = true},
      {.options = {.accumulate_grad_batches = 2, .gradient_clip_val = 0.1}, .mixes_types = true},
      {.options = {.accumulate_grad_batches = 2,
                   .gradient_clip_val = 0.1,
                   .precision = float16_mixed},
       .weighs_tokens = true,
       .mixes_types = true}};
}

/// The sixth step of a model with so many `extra` parameters and buffers. The launches of its
/// forward pass and of LibTorch's backward pass are left out; Fulgur's own within the latter are
/// not.
inline pretend_gpu::Counts count_step(const CountedStep& kind, int extra,
                                      const StepFunction& also = nullptr) {
  using namespace fulgur;
  const Messages silenced;
  Model model({.automatic_optimization = !kind.is_manual});
  // Parameters of a submodule come last, and so are in the first bucket.
  const auto holder = std::make_shared<torch::nn::Module>();
  model.register_module("holder", holder);
  const torch::Tensor large =
      holder->register_parameter("large", torch::ones(kind.spans_buckets ? 1 << 21 : 1));
  const std::array types{torch::kFloat, torch::kHalf, torch::kBFloat16};
  std::map<torch::Dtype, std::vector<torch::Tensor>> extras;
  for (int i = 0; i < extra; ++i) {
    const torch::Dtype type = types[kind.mixes_types ? i % 3 : 0];
    extras[type].push_back(
        holder->register_parameter(fmt::format("extra{}", i), torch::ones(3, type)));
    model.register_buffer(fmt::format("statistic{}", i), torch::ones(3));
    model.register_buffer(fmt::format("count{}", i), torch::zeros({}, torch::kLong));
  }
  model.configure = [&](Optimizers& all) {
    all.add<torch::optim::Adam>(model.parameters(), torch::optim::AdamOptions(0.01).eps(1e-4));
  };

  pretend_gpu::Counts counts;
  const auto keep = [&](bool with_launches) {
    const pretend_gpu::Counts taken = pretend_gpu::take_counts();
    for (const auto& [name, count] : taken.waits) counts.waits[name] += count;
    for (const auto& [name, count] : with_launches ? taken.launches : pretend_gpu::Calls())
      counts.launches[name] += count;
  };
  model.training = [&](const Batch& batch, Step& step) -> Output {
    keep(true);
    // The backward pass of a stack launches nothing for each part. No first scale overflows.
    torch::Tensor loss = model.loss(batch) + large.mean();
    for (const auto& [type, alike] : extras)
      loss = loss + torch::stack(alike).to(torch::kFloat).square().mean();
    loss = loss / 64;
    keep(false);
    const torch::Tensor tokens = batch[0].tensor().gt(0).sum();
    step.log("loss", loss, {.on_epoch = true});
    step.count("tokens", tokens);
    if (kind.weighs_tokens) step.set_loss_weight(tokens);
    if (also) also(batch, step);
    if (!kind.is_manual) return loss;
    step.backward(loss);
    step.optimizer_step();
    return {};
  };

  TrainerOptions options = kind.options;
  options.max_steps = 7;
  const TempDir root;
  options = checked(options);
  options.default_root_dir = root.path();
  options.enable_checkpointing = options.enable_logging = true;
  Trainer trainer(options);
  trainer.add_callback(EarlyStopping({.monitor = "loss", .strict = false}));
  trainer.add_callback(WeightAveraging({.decay = 0.9}));
  trainer.add_callback(GradientNormMonitor({.every_n_steps = 1}));
  pretend_gpu::Counts sixth;
  int64_t latest = 0;
  trainer.add_callback(Spy()).train_batch_start = [&](BatchContext& context) {
    if (std::exchange(latest, context.global_step()) == context.global_step()) return;
    keep(true);
    if (context.global_step() == 6) sixth = counts;
    counts = {};
  };
  const torch::Tensor before = weights_of(model);
  trainer.fit(model, regression_loader(256, {.batch_size = 8}));
  EXPECT_GT(distance(weights_of(model).cpu(), before), 0.01);
  // Where Fulgur need not mask the gradients, LibTorch's backward pass accumulates them one by one.
  if (options.accumulate_grad_batches > 1 && !kind.weighs_tokens &&
      options.sharding == Sharding::none)
    sixth.launches["aten::add_"] -= extra;
  return sixth;
}

/// The operators whose counts differ, and by how much.
inline pretend_gpu::Calls growth(const pretend_gpu::Calls& few, pretend_gpu::Calls many) {
  for (const auto& [name, count] : few) many[name] -= count;
  std::erase_if(many, [](const auto& entry) { return entry.second == 0; });
  return many;
}

}  // namespace support
