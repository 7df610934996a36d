#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "fulgur/fulgur.h"

namespace zoo {

using torch::Tensor;
namespace nn = torch::nn;
namespace functional = torch::nn::functional;

/// The samples in a batch. No other axis has this length, unless a model is about that.
inline constexpr int64_t n = 8;

/// A module put together from functions, with the batch to check it on.
struct Net : fulgur::Module {
  using Module::Module;
  using Module::register_state;
  using Step = std::function<fulgur::Output(const fulgur::Batch&, fulgur::Step&)>;
  using Function = std::function<Tensor(const Tensor&)>;

  template <class Layer>
  Layer add(Layer layer) {
    register_module("layer" + std::to_string(children().size()), layer.ptr());
    return layer;
  }
  Function linear(int64_t in, int64_t out);
  Function mlp(int64_t in, int64_t out);
  Tensor weight(const Tensor& initial);

  /// Each makes a batch of `x` and random targets, and a step with the usual loss.
  void classify(const Tensor& x, int64_t classes, const Function& logits);
  void regress(const Tensor& x, int64_t outputs, const Function& predict);
  void learn(const Tensor& x, const Tensor& y,
             const std::function<Tensor(const Tensor&, const Tensor&)>& loss);

  void configure_optimizers(fulgur::Optimizers& optimizers) override;
  fulgur::Output training_step(const fulgur::Batch& batch, fulgur::Step& step) override;
  fulgur::Output predict_step(const fulgur::Batch& batch, fulgur::Step& step) override;

  fulgur::Batch data;
  fulgur::VerifyOptions options;
  Step training;
  Step prediction;
  Function forward;                                    ///< Set by classify and regress.
  std::function<void(fulgur::Optimizers&)> configure;  ///< By default, Adam for all parameters.
  int calls = 0;
};

struct Entry {
  std::string name;
  std::optional<fulgur::Check> fault;
  std::function<void(Net&)> build;
  bool manual = false;
};

std::vector<Entry> faulty_models();
std::vector<Entry> more_faulty_models();
std::vector<Entry> sound_models();
std::vector<Entry> more_sound_models();

Tensor features();   ///< [n, 6]
Tensor sequences();  ///< [n, 5, 6]
Tensor images();     ///< [n, 3, 6, 6]
Tensor tokens();     ///< [n, 5], from 1 to 19
Tensor labels(int64_t classes);

Tensor cross_entropy(const Tensor& logits, const Tensor& targets);
/// Self-attention over [batch, time, feature], written out.
Tensor attend(const Tensor& h, bool causal);
/// Gives the first and the second half of the net's parameters an optimizer each.
void split_optimizers(Net& net);

}  // namespace zoo
