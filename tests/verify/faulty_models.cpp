#include "verify/zoo.h"

namespace zoo {

namespace {

using fulgur::Check;

void blocks_of_56_permuted(Net& net) {
  auto head = net.linear(784, 10);
  net.classify(torch::randn({n, 1, 28, 28}), 10, [=](const Tensor& x) mutable {
    return head(x.view({-1, 1, 56, 56}).permute({1, 0, 3, 2}).reshape({x.size(0), -1}));
  });
}

void view_for_transpose(Net& net) {
  auto gru = net.add(nn::GRU(6, 12));
  auto head = net.linear(12, 3);
  net.classify(sequences(), 3, [=](const Tensor& x) mutable {
    return head(std::get<1>(gru(x.view({5, -1, 6})))[0]);
  });
}

void lstm_without_batch_first(Net& net) {
  auto lstm = net.add(nn::LSTM(6, 12));
  auto head = net.linear(12, 3);
  net.classify(sequences(), 3,
               [=](const Tensor& x) mutable { return head(std::get<0>(lstm(x)).select(1, -1)); });
}

void tagger_without_batch_first(Net& net) {
  auto embed = net.add(nn::Embedding(20, 6));
  auto gru = net.add(nn::GRU(6, 12));
  auto head = net.linear(12, 20);
  net.learn(tokens(), tokens(), [=](const Tensor& x, const Tensor& y) mutable {
    return cross_entropy(head(std::get<0>(gru(embed(x)))).flatten(0, 1), y.flatten());
  });
}

void bidirectional_state_viewed(Net& net) {
  auto gru = net.add(nn::GRU(nn::GRUOptions(6, 12).batch_first(true).bidirectional(true)));
  auto head = net.linear(24, 3);
  net.classify(sequences(), 3,
               [=](const Tensor& x) mutable { return head(std::get<1>(gru(x)).view({-1, 24})); });
}

void attention_across_the_batch(Net& net) {
  auto attention = net.add(nn::MultiheadAttention(6, 2));
  auto head = net.linear(6, 3);
  net.classify(sequences(), 3, [=](const Tensor& x) mutable {
    return head(std::get<0>(attention(x, x, x)).mean(1));
  });
}

void transformer_given_batch_first(Net& net) {
  auto embed = net.add(nn::Embedding(20, 12));
  auto encoder = net.add(
      nn::TransformerEncoderLayer(nn::TransformerEncoderLayerOptions(12, 2).dim_feedforward(16)));
  auto head = net.linear(12, 3);
  net.classify(tokens(), 3,
               [=](const Tensor& x) mutable { return head(encoder(embed(x)).select(1, 0)); });
}

void tokens_reshaped(Net& net) {
  auto embed = net.add(nn::Embedding(20, 6));
  auto head = net.linear(6, 3);
  net.classify(tokens(), 3,
               [=](const Tensor& x) mutable { return head(embed(x.reshape({5, -1})).mean(0)); });
}

void softmax_over_the_batch(Net& net) {
  auto body = net.mlp(6, 3);
  net.learn(features(), labels(3), [=](const Tensor& x, const Tensor& y) mutable {
    return torch::nll_loss(body(x).log_softmax(0), y);
  });
}

void written_out_softmax_over_the_batch(Net& net) {
  auto body = net.mlp(6, 3);
  net.learn(features(), labels(3), [=](const Tensor& x, const Tensor& y) mutable {
    const Tensor e = body(x).exp();
    return torch::nll_loss((e / e.sum(0)).log(), y);
  });
}

void pooling_weights_over_the_batch(Net& net) {
  auto score = net.linear(6, 1);
  auto head = net.linear(6, 3);
  net.classify(sequences(), 3,
               [=](const Tensor& x) mutable { return head((score(x).softmax(0) * x).sum(1)); });
}

void normalised_along_the_batch(Net& net) {
  auto body = net.linear(6, 12);
  auto head = net.linear(12, 2);
  net.regress(features(), 2, [=](const Tensor& x) mutable {
    return head(functional::normalize(body(x), functional::NormalizeFuncOptions().dim(0)));
  });
}

void scaled_by_the_batch_maximum(Net& net) {
  auto body = net.mlp(6, 2);
  net.regress(features(), 2,
              [=](const Tensor& x) mutable { return body(x / x.abs().max().item<float>()); });
}

void excitation_pooled_over_the_batch(Net& net) {
  auto conv = net.add(nn::Conv2d(3, 4, 3));
  auto norm = net.add(nn::BatchNorm2d(4));
  auto gate = net.linear(4, 4);
  auto head = net.linear(64, 3);
  net.classify(images(), 3, [=](const Tensor& x) mutable {
    const Tensor h = norm(conv(x));
    return head((h * gate(h.mean({0, 2, 3})).sigmoid().view({1, 4, 1, 1})).flatten(1));
  });
}

void branches_joined_along_the_batch(Net& net) {
  auto left = net.linear(6, 5);
  auto right = net.linear(6, 5);
  auto head = net.linear(10, 3);
  net.classify(features(), 3, [=](const Tensor& x) mutable {
    return head(torch::cat({left(x), right(x)}).view({-1, 10}).tanh());
  });
}

void mixing_behind_a_zero_head(Net& net) {
  auto body = net.linear(6, 12);
  const Tensor head = net.weight(torch::zeros({12, 3}));
  net.classify(features(), 3,
               [=](const Tensor& x) mutable { return body(x).cumsum(0).matmul(head); });
}

void mixing_beside_batch_norm(Net& net) {
  auto body = net.linear(6, 12);
  auto norm = net.add(nn::BatchNorm1d(nn::BatchNormOptions(12).track_running_stats(false)));
  auto head = net.linear(12, 3);
  net.classify(features(), 3, [=](const Tensor& x) mutable {
    const Tensor h = norm(body(x));
    return head(h + (0.1 * h.roll(1, 0)));
  });
}

void mixing_in_a_frozen_part(Net& net) {
  auto gru = net.add(nn::GRU(6, 12));
  for (const Tensor& weight : gru->parameters()) weight.requires_grad_(false);
  auto head = net.linear(12, 3);
  net.classify(sequences(), 3,
               [=](const Tensor& x) mutable { return head(std::get<0>(gru(x)).mean(1).detach()); });
}

void flipped_along_the_batch(Net& net) {
  auto body = net.mlp(30, 3);
  net.classify(sequences(), 3, [=](const Tensor& x) mutable { return body(x.flip(0).flatten(1)); });
}

void prediction_centred_on_the_batch(Net& net) {
  auto body = net.mlp(6, 3);
  net.classify(features(), 3, body);
  net.forward = nullptr;
  net.prediction = [=](const fulgur::Batch& batch,
                       fulgur::Step& /*step*/) mutable -> fulgur::Output {
    const Tensor logits = body(batch[0].tensor());
    return logits - logits.mean(0);
  };
}

void critic_with_a_wrong_reshape(Net& net) {
  auto generator = net.mlp(4, 6);
  auto critic = net.mlp(6, 1);
  split_optimizers(net);
  net.data = fulgur::list({features()});
  net.training = [=](const fulgur::Batch& batch, fulgur::Step& step) mutable -> fulgur::Output {
    const Tensor real = batch[0].tensor();
    const Tensor fake = generator(torch::randn({real.size(0), 4}));
    step.backward(-critic(fake).mean(), {.optimizer = 0});
    step.optimizer_step(0);
    step.backward(critic(fake.detach()).mean() - critic(real.t().reshape({-1, 6})).mean(),
                  {.optimizer = 1});
    step.optimizer_step(1);
    return {};
  };
}

void broadcast_target(Net& net) {
  auto body = net.mlp(6, 1);
  net.learn(features(), torch::randn({n}),
            [=](const Tensor& x, const Tensor& y) mutable { return torch::mse_loss(body(x), y); });
}

void written_out_broadcast(Net& net) {
  auto body = net.mlp(6, 1);
  net.learn(features(), torch::randn({n, 1}), [=](const Tensor& x, const Tensor& y) mutable {
    return (y - body(x).squeeze(1)).pow(2).mean();
  });
}

void mask_without_its_channel(Net& net) {
  auto conv = net.add(nn::Conv2d(3, 1, 1));
  net.learn(images(), torch::rand({n, 6, 6}).round(),
            [=](const Tensor& x, const Tensor& y) mutable {
              return (conv(x).sigmoid() - y).abs().mean();
            });
}

void broadcast_reward(Net& net) {
  auto policy = net.mlp(6, 3);
  net.data = fulgur::list({features(), labels(3), torch::randn({n})});
  net.training = [=](const fulgur::Batch& batch, fulgur::Step& /*step*/) mutable -> fulgur::Output {
    const auto [x, action, reward] = batch.tensors<3>();
    return -(policy(x).log_softmax(1).gather(1, action.unsqueeze(1)) * reward).mean();
  };
}

void logits_flattened_time_first(Net& net) {
  auto embed = net.add(nn::Embedding(20, 6));
  auto gru = net.add(nn::GRU(6, 12));
  auto head = net.linear(12, 20);
  net.learn(tokens(), tokens(), [=](const Tensor& x, const Tensor& y) mutable {
    return cross_entropy(head(std::get<0>(gru(embed(x.t())))).flatten(0, 1), y.flatten());
  });
}

void detached_encoder(Net& net) {
  auto encoder = net.linear(6, 12);
  auto head = net.linear(12, 3);
  net.classify(features(), 3, [=](const Tensor& x) mutable { return head(encoder(x).detach()); });
}

void detached_loss(Net& net) {
  auto body = net.mlp(6, 3);
  net.classify(features(), 3, [=](const Tensor& x) mutable { return body(x).detach(); });
}

void layer_never_called(Net& net) {
  net.linear(6, 6);
  net.classify(features(), 3, net.mlp(6, 3));
}

void layer_in_no_optimizer(Net& net) {
  net.classify(features(), 3, net.mlp(6, 3));
  net.configure = [&net](fulgur::Optimizers& optimizers) {
    optimizers.add<torch::optim::SGD>(net.children()[1]->parameters(), 0.1);
  };
}

void layer_not_registered(Net& net) {
  nn::Linear forgotten(6, 12);
  auto head = net.linear(12, 3);
  net.classify(features(), 3, [=](const Tensor& x) mutable { return head(forgotten(x).relu()); });
}

void rounded_code(Net& net) {
  auto encoder = net.linear(6, 4);
  auto decoder = net.linear(4, 6);
  net.learn(features(), labels(3), [=](const Tensor& x, const Tensor& /*label*/) {
    return torch::mse_loss(decoder((3 * encoder(x)).round()), x);
  });
}

void all_weights_zero(Net& net) {
  net.classify(features(), 3, net.mlp(6, 3));
  for (const Tensor& weight : net.parameters()) nn::init::zeros_(weight);
}

void optimizer_never_stepped(Net& net) {
  auto body = net.mlp(6, 3);
  net.data = fulgur::list({features(), labels(3)});
  net.training = [=](const fulgur::Batch& batch, fulgur::Step& step) mutable -> fulgur::Output {
    step.backward(cross_entropy(body(batch[0].tensor()), batch[1].tensor()));
    return {};
  };
}

void generator_detached(Net& net) {
  auto generator = net.mlp(4, 6);
  auto critic = net.mlp(6, 1);
  split_optimizers(net);
  net.data = fulgur::list({features()});
  net.training = [=](const fulgur::Batch& batch, fulgur::Step& step) mutable -> fulgur::Output {
    const Tensor fake = critic(generator(torch::randn({n, 4})).detach()).mean();
    return step.optimizer_idx() == 0 ? -fake : fake - critic(batch[0].tensor()).mean();
  };
}

void frozen_only_by_eval(Net& net) {
  net.classify(features(), 3, net.mlp(6, 3));
  net.children()[0]->eval();
  net.options.frozen = {"layer0."};
}

void input_ignored(Net& net) {
  auto body = net.mlp(6, 3);
  net.classify(features(), 3, [=](const Tensor& x) mutable { return body(torch::randn_like(x)); });
}

void target_given_as_input(Net& net) {
  auto body = net.mlp(2, 2);
  net.learn(features(), torch::randn({n, 2}),
            [=](const Tensor& /*x*/, const Tensor& y) { return torch::mse_loss(body(y), y); });
}

void layer_norm_of_one_element(Net& net) {
  auto body = net.mlp(6, 1);
  auto norm = net.add(nn::LayerNorm(nn::LayerNormOptions({1})));
  net.regress(features(), 1, [=](const Tensor& x) mutable { return norm(body(x)); });
}

void gap_in_the_data(Net& net) {
  const Tensor x = features();
  x[3][2] = NAN;
  net.classify(x, 3, net.mlp(6, 3));
}

void logarithm_of_raw_scores(Net& net) {
  auto body = net.mlp(6, 3);
  net.learn(features(), labels(3), [=](const Tensor& x, const Tensor& y) mutable {
    return torch::nll_loss((body(x) - 1).log(), y);
  });
}

void root_of_zero(Net& net) {
  auto body = net.mlp(6, 4);
  net.learn(features(), labels(3), [=](const Tensor& x, const Tensor& /*label*/) {
    const Tensor z = body(x);
    return (z.unsqueeze(1) - z).square().sum(2).sqrt().mean();
  });
}

void softmax_before_cross_entropy(Net& net) {
  auto body = net.mlp(6, 4);
  net.classify(features(), 4, [=](const Tensor& x) mutable { return body(x).softmax(1); });
}

void output_cannot_reach_targets(Net& net) {
  auto body = net.mlp(6, 1);
  net.learn(features(), torch::rand({n, 1}) + 4, [=](const Tensor& x, const Tensor& y) mutable {
    return torch::mse_loss(body(x).tanh(), y);
  });
}

void nll_loss_of_raw_scores(Net& net) {
  auto body = net.mlp(6, 3);
  net.learn(features(), labels(3),
            [=](const Tensor& x, const Tensor& y) mutable { return torch::nll_loss(body(x), y); });
}

void loss_of_the_wrong_sign(Net& net) {
  auto body = net.mlp(6, 3);
  net.learn(features(), labels(3),
            [=](const Tensor& x, const Tensor& y) mutable { return -cross_entropy(body(x), y); });
}

void rate_far_too_high(Net& net) {
  net.regress(features(), 2, net.linear(6, 2));
  net.configure = [&net](fulgur::Optimizers& optimizers) {
    optimizers.add<torch::optim::SGD>(net.parameters(), 50.0);
  };
}

void attention_without_a_mask(Net& net) {
  auto embed = net.add(nn::Embedding(20, 6));
  auto head = net.linear(6, 20);
  net.options.time_dim = 1;
  net.learn(tokens(), tokens(), [=](const Tensor& x, const Tensor& y) mutable {
    return cross_entropy(head(attend(embed(x), false)).flatten(0, 1), y.flatten());
  });
}

void convolution_padded_on_both_sides(Net& net) {
  auto conv = net.add(nn::Conv1d(nn::Conv1dOptions(5, 5, 3).padding(1)));
  net.options.time_dim = 2;
  net.learn(sequences(), sequences(),
            [=](const Tensor& x, const Tensor& y) mutable { return torch::mse_loss(conv(x), y); });
}

}  // namespace

std::vector<Entry> faulty_models() {
  return {
      {"blocks_of_56_permuted", Check::batch_mixing, blocks_of_56_permuted},
      {"view_for_transpose", Check::batch_mixing, view_for_transpose},
      {"lstm_without_batch_first", Check::batch_mixing, lstm_without_batch_first},
      {"tagger_without_batch_first", Check::batch_mixing, tagger_without_batch_first},
      {"bidirectional_state_viewed", Check::batch_mixing, bidirectional_state_viewed},
      {"attention_across_the_batch", Check::batch_mixing, attention_across_the_batch},
      {"transformer_given_batch_first", Check::batch_mixing, transformer_given_batch_first},
      {"tokens_reshaped", Check::batch_mixing, tokens_reshaped},
      {"softmax_over_the_batch", Check::batch_mixing, softmax_over_the_batch},
      {"written_out_softmax_over_the_batch", Check::batch_mixing,
       written_out_softmax_over_the_batch},
      {"pooling_weights_over_the_batch", Check::batch_mixing, pooling_weights_over_the_batch},
      {"normalised_along_the_batch", Check::batch_mixing, normalised_along_the_batch},
      {"scaled_by_the_batch_maximum", Check::batch_mixing, scaled_by_the_batch_maximum},
      {"excitation_pooled_over_the_batch", Check::batch_mixing, excitation_pooled_over_the_batch},
      {"branches_joined_along_the_batch", Check::batch_mixing, branches_joined_along_the_batch},
      {"mixing_behind_a_zero_head", Check::batch_mixing, mixing_behind_a_zero_head},
      {"mixing_beside_batch_norm", Check::batch_mixing, mixing_beside_batch_norm},
      {"mixing_in_a_frozen_part", Check::batch_mixing, mixing_in_a_frozen_part},
      {"flipped_along_the_batch", Check::batch_mixing, flipped_along_the_batch},
      {"prediction_centred_on_the_batch", Check::batch_mixing, prediction_centred_on_the_batch},
      {"critic_with_a_wrong_reshape", Check::batch_mixing, critic_with_a_wrong_reshape,
       /*manual=*/true},
      {"broadcast_target", Check::target_pairing, broadcast_target},
      {"written_out_broadcast", Check::target_pairing, written_out_broadcast},
      {"mask_without_its_channel", Check::target_pairing, mask_without_its_channel},
      {"broadcast_reward", Check::target_pairing, broadcast_reward},
      {"logits_flattened_time_first", Check::target_pairing, logits_flattened_time_first},
      {"detached_encoder", Check::parameters_train, detached_encoder},
      {"detached_loss", Check::parameters_train, detached_loss},
      {"layer_never_called", Check::parameters_train, layer_never_called},
      {"layer_in_no_optimizer", Check::parameters_train, layer_in_no_optimizer},
      {"layer_not_registered", Check::parameters_train, layer_not_registered},
      {"rounded_code", Check::parameters_train, rounded_code},
      {"all_weights_zero", Check::parameters_train, all_weights_zero},
      {"optimizer_never_stepped", Check::parameters_train, optimizer_never_stepped,
       /*manual=*/true},
      {"generator_detached", Check::parameters_train, generator_detached},
      {"frozen_only_by_eval", Check::frozen_parameters, frozen_only_by_eval},
      {"input_ignored", Check::input_dependence, input_ignored},
      {"target_given_as_input", Check::input_dependence, target_given_as_input},
      {"layer_norm_of_one_element", Check::input_dependence, layer_norm_of_one_element},
      {"gap_in_the_data", Check::finite, gap_in_the_data},
      {"logarithm_of_raw_scores", Check::finite, logarithm_of_raw_scores},
      {"root_of_zero", Check::finite, root_of_zero},
      {"softmax_before_cross_entropy", Check::overfit, softmax_before_cross_entropy},
      {"output_cannot_reach_targets", Check::overfit, output_cannot_reach_targets},
      {"nll_loss_of_raw_scores", Check::overfit, nll_loss_of_raw_scores},
      {"loss_of_the_wrong_sign", Check::overfit, loss_of_the_wrong_sign},
      {"rate_far_too_high", Check::overfit, rate_far_too_high},
      {"attention_without_a_mask", Check::causality, attention_without_a_mask},
      {"convolution_padded_on_both_sides", Check::causality, convolution_padded_on_both_sides},
  };
}

}  // namespace zoo
