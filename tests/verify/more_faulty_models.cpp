#include "verify/zoo.h"

namespace zoo {

namespace {

void heads_split_along_the_batch(Net& net) {
  auto project = net.linear(6, 12);
  auto head = net.linear(12, 3);
  net.classify(sequences(), 3, [=](const Tensor& x) mutable {
    const Tensor heads = project(x).view({2, -1, 5, 6});
    return head(attend(heads.flatten(0, 1), false)
                    .view({2, -1, 5, 6})
                    .permute({1, 2, 0, 3})
                    .flatten(2)
                    .mean(1));
  });
}

void channel_shuffle_with_the_batch(Net& net) {
  auto first = net.add(nn::Conv2d(3, 4, 1));
  auto second = net.add(nn::Conv2d(4, 3, 3));
  net.classify(images(), 3, [=](const Tensor& x) mutable {
    const Tensor h = first(x);
    return second(h.view({-1, 2, 2, 6, 6}).transpose(0, 1).reshape(h.sizes())).mean({2, 3});
  });
}

void repeat_for_repeat_interleave(Net& net) {
  auto context = net.linear(6, 6);
  auto head = net.mlp(12, 2);
  net.regress(sequences(), 2, [=](const Tensor& x) mutable {
    return head(torch::cat({x.flatten(0, 1), context(x.mean(1)).repeat({5, 1})}, 1))
        .view({-1, 5, 2})
        .mean(1);
  });
}

void layer_norm_over_the_whole_batch(Net& net) {
  auto body = net.linear(6, 12);
  auto head = net.linear(12, 3);
  net.classify(features(), 3, [=](const Tensor& x) mutable {
    const Tensor h = body(x);
    return head(torch::layer_norm(h, h.sizes()));
  });
}

void inputs_standardised_in_the_step(Net& net) {
  auto body = net.mlp(6, 3);
  net.classify(features(), 3,
               [=](const Tensor& x) mutable { return body((x - x.mean(0)) / (x.std(0) + 1e-5)); });
}

void attention_between_flat_samples(Net& net) {
  auto query = net.linear(6, 4);
  auto key = net.linear(6, 4);
  auto head = net.linear(6, 3);
  net.classify(features(), 3, [=](const Tensor& x) mutable {
    return head(x + query(x).mm(key(x).t()).softmax(-1).mm(x));
  });
}

void state_carried_from_sample_to_sample(Net& net) {
  auto cell = net.add(nn::GRUCell(6, 12));
  auto head = net.linear(12, 3);
  net.classify(features(), 3, [=](const Tensor& x) mutable {
    std::vector<Tensor> rows;
    Tensor h = torch::zeros({1, 12});
    for (const Tensor& row : x.split(1)) rows.push_back(h = cell(row, h));
    return head(torch::cat(rows));
  });
}

void first_samples_context_for_all(Net& net) {
  auto gru = net.add(nn::GRU(nn::GRUOptions(6, 6).batch_first(true)));
  auto head = net.linear(6, 3);
  net.classify(sequences(), 3, [=](const Tensor& x) mutable {
    const Tensor h = std::get<0>(gru(x));
    return head((h + h[0]).mean(1));
  });
}

void mixing_early_in_a_deep_model(Net& net) {
  std::vector<Net::Function> layers;
  layers.reserve(8);
  for (int i = 0; i < 8; ++i) layers.push_back(net.linear(i == 0 ? 6 : 32, i == 7 ? 3 : 32));
  net.classify(features(), 3, [=](const Tensor& x) {
    Tensor h = x + (0.2 * x.mean(0));
    for (const auto& layer : layers) h = layer(h.tanh());
    return h;
  });
}

void fourier_transform_over_the_batch(Net& net) {
  auto head = net.linear(30, 3);
  net.classify(sequences(), 3, [=](const Tensor& x) mutable {
    return head(torch::real(torch::fft::fft2(x, std::nullopt, {0, 1})).flatten(1));
  });
}

void targets_shuffled_alone(Net& net) {
  auto body = net.mlp(6, 1);
  net.learn(features(), torch::randn({n, 1}), [=](const Tensor& x, const Tensor& y) mutable {
    return torch::mse_loss(body(x), y.index({torch::randperm(y.size(0))}));
  });
}

void broadcast_temporal_difference(Net& net) {
  auto value = net.mlp(6, 1);
  net.data = fulgur::list({features(), torch::randn({n}), features()});
  net.training = [=](const fulgur::Batch& batch, fulgur::Step& /*step*/) mutable -> fulgur::Output {
    const auto [x, reward, next] = batch.tensors<3>();
    return (value(x) - (reward + (0.9 * value(next).detach()))).square().mean();
  };
}

void broadcast_sample_weights(Net& net) {
  auto body = net.mlp(6, 3);
  net.data = fulgur::list({features(), labels(3), torch::rand({n, 1})});
  net.training = [=](const fulgur::Batch& batch, fulgur::Step& /*step*/) mutable -> fulgur::Output {
    const auto [x, y, weight] = batch.tensors<3>();
    return (functional::cross_entropy(
                body(x), y, functional::CrossEntropyFuncOptions().reduction(torch::kNone)) *
            weight)
        .mean();
  };
}

void auxiliary_loss_read_as_a_number(Net& net) {
  auto main = net.linear(6, 3);
  auto auxiliary = net.linear(6, 3);
  net.learn(features(), labels(3), [=](const Tensor& x, const Tensor& y) mutable {
    return cross_entropy(main(x), y) + cross_entropy(auxiliary(x), y).item<float>();
  });
}

void tokens_picked_by_argmax(Net& net) {
  auto picker = net.linear(6, 20);
  auto embed = net.add(nn::Embedding(20, 3));
  net.classify(features(), 3, [=](const Tensor& x) mutable { return embed(picker(x).argmax(1)); });
}

void gradients_zeroed_before_the_step(Net& net) {
  auto body = net.mlp(6, 3);
  net.data = fulgur::list({features(), labels(3)});
  net.training = [=](const fulgur::Batch& batch, fulgur::Step& step) mutable -> fulgur::Output {
    step.backward(cross_entropy(body(batch[0].tensor()), batch[1].tensor()));
    step.optimizer().zero_grad();
    step.optimizer_step();
    return {};
  };
}

void units_dead_from_the_start(Net& net) {
  net.classify(features(), 3, net.mlp(6, 3));
  nn::init::constant_(net.parameters()[1], -50);
}

void sigmoid_before_logit_loss(Net& net) {
  auto body = net.mlp(6, 1);
  net.learn(features(), torch::rand({n, 1}).round(), [=](const Tensor& x, const Tensor& y) mutable {
    return torch::binary_cross_entropy_with_logits(body(x).sigmoid(), y);
  });
}

void bidirectional_language_model(Net& net) {
  auto embed = net.add(nn::Embedding(20, 6));
  auto gru = net.add(nn::GRU(nn::GRUOptions(6, 6).batch_first(true).bidirectional(true)));
  auto head = net.linear(12, 20);
  net.options.time_dim = 1;
  net.learn(tokens(), tokens(), [=](const Tensor& x, const Tensor& y) mutable {
    return cross_entropy(head(std::get<0>(gru(embed(x))).flatten(0, 1)), y.flatten());
  });
}

}  // namespace

std::vector<Entry> more_faulty_models() {
  return {
      {"heads_split_along_the_batch", fulgur::Check::batch_mixing, heads_split_along_the_batch},
      {"channel_shuffle_with_the_batch", fulgur::Check::batch_mixing,
       channel_shuffle_with_the_batch},
      {"repeat_for_repeat_interleave", fulgur::Check::batch_mixing, repeat_for_repeat_interleave},
      {"layer_norm_over_the_whole_batch", fulgur::Check::batch_mixing,
       layer_norm_over_the_whole_batch},
      {"inputs_standardised_in_the_step", fulgur::Check::batch_mixing,
       inputs_standardised_in_the_step},
      {"attention_between_flat_samples", fulgur::Check::batch_mixing,
       attention_between_flat_samples},
      {"state_carried_from_sample_to_sample", fulgur::Check::batch_mixing,
       state_carried_from_sample_to_sample},
      {"first_samples_context_for_all", fulgur::Check::batch_mixing, first_samples_context_for_all},
      {"mixing_early_in_a_deep_model", fulgur::Check::batch_mixing, mixing_early_in_a_deep_model},
      {"fourier_transform_over_the_batch", fulgur::Check::batch_mixing,
       fourier_transform_over_the_batch},
      {"targets_shuffled_alone", fulgur::Check::target_pairing, targets_shuffled_alone},
      {"broadcast_temporal_difference", fulgur::Check::target_pairing,
       broadcast_temporal_difference},
      {"broadcast_sample_weights", fulgur::Check::target_pairing, broadcast_sample_weights},
      {"auxiliary_loss_read_as_a_number", fulgur::Check::parameters_train,
       auxiliary_loss_read_as_a_number},
      {"tokens_picked_by_argmax", fulgur::Check::parameters_train, tokens_picked_by_argmax},
      {"gradients_zeroed_before_the_step", fulgur::Check::parameters_train,
       gradients_zeroed_before_the_step, /*manual=*/true},
      {"units_dead_from_the_start", fulgur::Check::parameters_train, units_dead_from_the_start},
      {"sigmoid_before_logit_loss", fulgur::Check::overfit, sigmoid_before_logit_loss},
      {"bidirectional_language_model", fulgur::Check::causality, bidirectional_language_model},
  };
}

}  // namespace zoo
