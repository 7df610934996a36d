// Trains a deep transformer with and without activation checkpointing, and prints the peak memory
// of its tensors. It fails if the gradients differ in any bit.
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>
#include <fmt/format.h>
#include <fulgur/fulgur.h>
#include <fulgur/step/activation_checkpointing.h>

#include <mutex>

namespace {

namespace nn = torch::nn;
using torch::Tensor;

constexpr int64_t layers = 24;
constexpr int64_t width = 128;
constexpr int64_t heads = 4;
constexpr int64_t vocabulary = 256;
constexpr int64_t length = 128;
constexpr int64_t batch_size = 16;
constexpr int64_t steps = 4;

class CountingAllocator final : public c10::Allocator {
 public:
  static CountingAllocator& get() {
    // Never destroyed, as tensors remember their allocator.
    static auto* const allocator = new CountingAllocator;
    return *allocator;
  }

  c10::DataPtr allocate(size_t bytes) override {
    void* data = c10::alloc_cpu(bytes);
    const std::scoped_lock lock(mutex_);
    sizes_[data] = bytes;
    used_ += bytes;
    peak_ = std::max(peak_, used_);
    return {data, data, &release, c10::Device(c10::kCPU)};
  }
  c10::DeleterFnPtr raw_deleter() const override { return &release; }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

  size_t used() const { return used_; }
  /// The peak since the last call.
  size_t take_peak() { return std::exchange(peak_, used_); }

 private:
  static void release(void* data) {
    CountingAllocator& self = get();
    const std::scoped_lock lock(self.mutex_);
    if (const auto entry = self.sizes_.extract(data)) self.used_ -= entry.mapped();
    c10::free_cpu(data);
  }

  std::mutex mutex_;
  std::unordered_map<void*, size_t> sizes_;
  size_t used_ = 0;
  size_t peak_ = 0;
};

struct Block : nn::Module {
  Tensor forward(Tensor x) {
    const auto qkv =
        attend(norm1(x)).view({-1, length, 3, heads, width / heads}).permute({2, 0, 3, 1, 4});
    const Tensor mixed =
        torch::scaled_dot_product_attention(qkv[0], qkv[1], qkv[2], {}, 0, /*is_causal=*/true);
    x = x + dropout(project(mixed.transpose(1, 2).reshape_as(x)));
    return x + dropout(down(torch::gelu(up(norm2(x)))));
  }

  nn::LayerNorm norm1 = register_module("norm1", nn::LayerNorm(nn::LayerNormOptions({width})));
  nn::Linear attend = register_module("attend", nn::Linear(width, 3 * width));
  nn::Linear project = register_module("project", nn::Linear(width, width));
  nn::LayerNorm norm2 = register_module("norm2", nn::LayerNorm(nn::LayerNormOptions({width})));
  nn::Linear up = register_module("up", nn::Linear(width, 4 * width));
  nn::Linear down = register_module("down", nn::Linear(4 * width, width));
  nn::Dropout dropout = register_module("dropout", nn::Dropout(0.1));
};

struct Transformer final : fulgur::Module {
  explicit Transformer(bool checkpointed) : checkpoints(checkpointed) {
    for (int64_t i = 0; i < layers; ++i)
      blocks.push_back(register_module(fmt::format("block{}", i), std::make_shared<Block>()));
  }

  fulgur::Output training_step(const fulgur::Batch& batch, fulgur::Step& /*step*/) override {
    auto [tokens, targets] = batch.tensors<2>();
    const size_t before = CountingAllocator::get().used();
    Tensor x = embedding(tokens);
    for (const auto& block : blocks)
      x = checkpoints ? fulgur::checkpoint_activations(block, x) : block->forward(x);
    const Tensor loss = torch::cross_entropy_loss(head(x).flatten(0, 1), targets.flatten());
    kept_for_backward = CountingAllocator::get().used() - before;
    return loss;
  }
  void configure_optimizers(fulgur::Optimizers& optimizers) override {
    optimizers.add<torch::optim::AdamW>(parameters(), 1e-4);
  }

  bool checkpoints;
  size_t kept_for_backward = 0;
  nn::Embedding embedding = register_module("embedding", nn::Embedding(vocabulary, width));
  std::vector<std::shared_ptr<Block>> blocks;
  nn::Linear head = register_module("head", nn::Linear(width, vocabulary));
};

struct Measurement {
  double peak_bytes = 0;
  double kept_bytes = 0;
  std::vector<float> gradients{};  ///< Of the last step. Not a tensor, which would be counted.
};

Measurement measure(bool checkpointed) {
  fulgur::seed_everything(0);
  CountingAllocator::get().take_peak();
  Transformer model(checkpointed);
  const Tensor text = torch::randint(vocabulary, {steps * batch_size, length + 1});
  const fulgur::DataLoader loader(fulgur::TensorDataset({text.slice(1, 0, -1), text.slice(1, 1)}),
                                  {.batch_size = batch_size});
  // The model checks keep copies of the weights, which are no part of a step.
  fulgur::Trainer({.accelerator = fulgur::Accelerator::cpu,
                   .enable_checkpointing = false,
                   .enable_logging = false,
                   .enable_model_summary = false,
                   .enable_progress_bar = false,
                   .max_steps = steps,
                   .verify = fulgur::Verify::off})
      .fit(model, loader);

  Measurement result{.peak_bytes = static_cast<double>(CountingAllocator::get().take_peak()),
                     .kept_bytes = static_cast<double>(model.kept_for_backward)};
  for (const Tensor& parameter : model.parameters()) {
    const Tensor gradient = parameter.grad().contiguous();
    std::copy_n(gradient.const_data_ptr<float>(), gradient.numel(),
                std::back_inserter(result.gradients));
  }
  return result;
}

void print_row(std::string_view name, double plain, double checkpointed) {
  fmt::print("{:<24}{:>14.0f}{:>14.0f}{:>8.3f}\n", name, plain, checkpointed, checkpointed / plain);
}

}  // namespace

int main() {
  c10::SetCPUAllocator(&CountingAllocator::get());
  const Measurement plain = measure(false);
  const Measurement checkpointed = measure(true);
  fmt::print("{} layers of width {}, batches of {} x {} tokens, float32, AdamW\n", layers, width,
             batch_size, length);
  fmt::print("{:<24}{:>14}{:>14}{:>8}\n", "Tensor bytes", "plain", "checkpointed", "ratio");
  print_row("at the peak", plain.peak_bytes, checkpointed.peak_bytes);
  print_row("kept for backward", plain.kept_bytes, checkpointed.kept_bytes);
  const bool same = plain.gradients == checkpointed.gradients;
  fmt::print("The gradients of step {} are {}\n", steps, same ? "identical" : "DIFFERENT");
  return same ? 0 : 1;
}
