#include "verify/zoo.h"

namespace zoo {

Net::Function Net::linear(int64_t in, int64_t out) {
  return [layer = add(nn::Linear(in, out)).ptr()](const Tensor& x) { return layer->forward(x); };
}

Net::Function Net::mlp(int64_t in, int64_t out) {
  const Function first = linear(in, 16);
  const Function second = linear(16, out);
  return [=](const Tensor& x) { return second(first(x).relu()); };
}

Tensor Net::weight(const Tensor& initial) {
  return register_parameter("weight" + std::to_string(parameters(false).size()), initial);
}

void Net::learn(const Tensor& x, const Tensor& y,
                const std::function<Tensor(const Tensor&, const Tensor&)>& loss) {
  data = fulgur::list({x, y});
  training = [=](const fulgur::Batch& batch, fulgur::Step& /*step*/) {
    return loss(batch[0].tensor(), batch[1].tensor());
  };
}

void Net::classify(const Tensor& x, int64_t classes, const Function& logits) {
  forward = logits;
  learn(x, labels(classes),
        [=](const Tensor& input, const Tensor& y) { return cross_entropy(logits(input), y); });
}

void Net::regress(const Tensor& x, int64_t outputs, const Function& predict) {
  forward = predict;
  learn(x, torch::randn({n, outputs}),
        [=](const Tensor& input, const Tensor& y) { return torch::mse_loss(predict(input), y); });
}

void Net::configure_optimizers(fulgur::Optimizers& optimizers) {
  if (configure) {
    configure(optimizers);
  } else {
    optimizers.add<torch::optim::Adam>(parameters(), 1e-3);
  }
}

fulgur::Output Net::training_step(const fulgur::Batch& batch, fulgur::Step& step) {
  ++calls;
  return training(batch, step);
}

fulgur::Output Net::predict_step(const fulgur::Batch& batch, fulgur::Step& step) {
  if (!prediction) return Module::predict_step(batch, step);
  ++calls;
  return prediction(batch, step);
}

Tensor features() { return torch::randn({n, 6}); }
Tensor sequences() { return torch::randn({n, 5, 6}); }
Tensor images() { return torch::randn({n, 3, 6, 6}); }
Tensor tokens() { return torch::randint(1, 20, {n, 5}); }
Tensor labels(int64_t classes) { return torch::randperm(n) % classes; }

Tensor cross_entropy(const Tensor& logits, const Tensor& targets) {
  return functional::cross_entropy(logits, targets);
}

Tensor attend(const Tensor& h, bool causal) {
  Tensor scores = h.matmul(h.transpose(1, 2)) / 4;
  if (causal) {
    scores =
        scores.masked_fill(torch::ones({h.size(1), h.size(1)}, torch::kBool).triu(1), -INFINITY);
  }
  return scores.softmax(-1).matmul(h);
}

void split_optimizers(Net& net) {
  net.configure = [&net](fulgur::Optimizers& optimizers) {
    const std::vector<Tensor> all = net.parameters();
    const auto middle = all.begin() + (std::ssize(all) / 2);
    optimizers.add<torch::optim::Adam>(std::vector(all.begin(), middle), 2e-4);
    optimizers.add<torch::optim::RMSprop>(std::vector(middle, all.end()), 2e-4);
  };
}

}  // namespace zoo
