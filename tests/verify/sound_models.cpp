#include "verify/zoo.h"

namespace zoo {

namespace {

void perceptron_with_dropout(Net& net) {
  auto body = net.linear(6, 32);
  auto dropout = net.add(nn::Dropout(0.5));
  auto head = net.linear(32, 3);
  net.classify(features(), 3,
               [=](const Tensor& x) mutable { return head(dropout(body(x).relu_())); });
  net.prediction = [forward = net.forward](const fulgur::Batch& batch, fulgur::Step& /*step*/) {
    return forward(batch[0].tensor()).argmax(1);
  };
}

void as_many_features_as_samples(Net& net) { net.classify(torch::randn({n, n}), n, net.mlp(n, n)); }

void convolutions_with_batch_norm(Net& net) {
  auto conv = net.add(nn::Conv2d(3, 4, 3));
  auto norm = net.add(nn::BatchNorm2d(4));
  auto head = net.linear(16, 3);
  net.classify(images(), 3, [=](const Tensor& x) mutable {
    return head(torch::max_pool2d(norm(conv(x)).relu(), 2).flatten(1));
  });
}

void batch_norm_without_running_statistics(Net& net) {
  auto body = net.linear(6, 12);
  auto norm = net.add(nn::BatchNorm1d(nn::BatchNormOptions(12).track_running_stats(false)));
  auto head = net.linear(12, 3);
  net.classify(features(), 3, [=](const Tensor& x) mutable { return head(norm(body(x)).relu()); });
}

void written_out_batch_norm(Net& net) {
  auto body = net.linear(6, 12);
  auto head = net.linear(12, 3);
  const Tensor mean = net.register_buffer("mean", torch::zeros({12}));
  net.classify(features(), 3, [=, &net](const Tensor& x) {
    const Tensor h = body(x);
    if (!net.is_training()) return head(h - mean);
    mean.lerp_(h.mean(0).detach(), 0.1);
    return head(h - h.mean(0));
  });
}

void group_instance_and_layer_norm(Net& net) {
  auto conv = net.add(nn::Conv2d(3, 4, 3));
  auto group = net.add(nn::GroupNorm(2, 4));
  auto instance = net.add(nn::InstanceNorm2d(4));
  auto head = net.linear(64, 5);
  auto layer = net.add(nn::LayerNorm(nn::LayerNormOptions({5})));
  net.classify(images(), 5, [=](const Tensor& x) mutable {
    return layer(head(instance(group(conv(x)).relu()).flatten(1)));
  });
}

void rms_and_weight_norm(Net& net) {
  const Tensor direction = net.weight(torch::randn({12, 6}));
  const Tensor gain = net.weight(torch::ones({12, 1}));
  auto head = net.linear(12, 2);
  net.regress(features(), 2, [=](const Tensor& x) mutable {
    const Tensor h = torch::linear(x, gain * direction / direction.norm(2, 1, true));
    return head(h * (h.square().mean(1, true) + 1e-6).rsqrt());
  });
}

void softmax_output(Net& net) {
  auto body = net.mlp(6, 3);
  net.forward = [=](const Tensor& x) mutable { return body(x).softmax(1); };
  net.learn(features(), labels(3), [=](const Tensor& x, const Tensor& y) mutable {
    return torch::nll_loss(body(x).softmax(1).log(), y);
  });
}

void zero_head_and_zero_gate(Net& net) {
  auto body = net.mlp(6, 6);
  const Tensor gate = net.weight(torch::zeros({1}));
  const Tensor head = net.weight(torch::zeros({6, 3}));
  net.classify(features(), 3,
               [=](const Tensor& x) mutable { return (x + (gate * body(x))).matmul(head); });
}

void low_rank_adapter_on_a_frozen_base(Net& net) {
  auto base = net.mlp(6, 3);
  for (const Tensor& weight : net.parameters()) weight.requires_grad_(false);
  const Tensor down = net.weight(torch::randn({6, 2}));
  const Tensor up = net.weight(torch::zeros({2, 3}));
  net.options.frozen = {"layer"};
  net.classify(features(), 3,
               [=](const Tensor& x) mutable { return base(x) + x.matmul(down).matmul(up); });
}

void lstm_batch_first(Net& net) {
  auto lstm = net.add(nn::LSTM(nn::LSTMOptions(6, 12).batch_first(true).bidirectional(true)));
  auto head = net.linear(24, 3);
  net.classify(sequences(), 3,
               [=](const Tensor& x) mutable { return head(std::get<0>(lstm(x)).select(1, -1)); });
}

void gru_time_first(Net& net) {
  auto gru = net.add(nn::GRU(6, 12));
  auto head = net.linear(12, 3);
  net.classify(torch::randn({5, n, 6}), 3,
               [=](const Tensor& x) mutable { return head(std::get<1>(gru(x))[0]); });
}

void cell_writing_into_a_buffer(Net& net) {
  auto cell = net.add(nn::GRUCell(6, 12));
  auto head = net.linear(60, 3);
  net.classify(sequences(), 3, [=](const Tensor& x) mutable {
    const Tensor all = torch::empty({x.size(0), 5, 12});
    Tensor h = torch::zeros({x.size(0), 12});
    for (int64_t t = 0; t < 5; ++t) {
      h = cell(x.select(1, t), h);
      all.select(1, t).copy_(h);
    }
    return head(all.flatten(1));
  });
}

void packed_sequences(Net& net) {
  auto gru = net.add(nn::GRU(nn::GRUOptions(6, 12).batch_first(true)));
  auto head = net.linear(12, 3);
  net.data = fulgur::list({sequences(), torch::randint(1, 6, {n}), labels(3)});
  net.training = [=](const fulgur::Batch& batch, fulgur::Step& /*step*/) mutable -> fulgur::Output {
    const auto [x, lengths, y] = batch.tensors<3>();
    const auto packed = nn::utils::rnn::pack_padded_sequence(x, lengths, true, false);
    return cross_entropy(head(std::get<1>(gru->forward_with_packed_input(packed))[0]), y);
  };
}

void transformer_with_padding(Net& net) {
  auto embed = net.add(nn::Embedding(nn::EmbeddingOptions(20, 12).padding_idx(0)));
  auto encoder = net.add(
      nn::TransformerEncoderLayer(nn::TransformerEncoderLayerOptions(12, 2).dim_feedforward(16)));
  auto head = net.linear(12, 3);
  net.classify(tokens() * (torch::arange(5) < torch::randint(1, 6, {n, 1})), 3,
               [=](const Tensor& x) mutable {
                 const Tensor h =
                     encoder(embed(x).transpose(0, 1), Tensor(), x == 0).transpose(0, 1);
                 const Tensor mask = (x != 0).unsqueeze(2);
                 return head((h * mask).sum(1) / mask.sum(1));
               });
}

void causal_language_model(Net& net) {
  auto embed = net.add(nn::Embedding(20, 6));
  const Tensor position = net.weight(torch::zeros({4, 6}));
  net.options.time_dim = 1;
  net.data = fulgur::list({tokens()});
  net.training = [=](const fulgur::Batch& batch, fulgur::Step& /*step*/) mutable -> fulgur::Output {
    const Tensor text = batch[0].tensor();
    const Tensor h = attend(embed(text.slice(1, 0, -1)) + position, true);
    return cross_entropy(h.matmul(embed->weight.t()).flatten(0, 1), text.slice(1, 1).flatten());
  };
}

void causal_convolution(Net& net) {
  auto conv = net.add(nn::Conv1d(nn::Conv1dOptions(5, 4, 3).padding(2)));
  auto head = net.add(nn::Conv1d(4, 5, 1));
  net.options.time_dim = 2;
  net.learn(sequences(), sequences(), [=](const Tensor& x, const Tensor& y) mutable {
    return torch::mse_loss(head(conv(x).slice(2, 0, -2)), y);
  });
}

void masked_tokens_picked_out(Net& net) {
  auto embed = net.add(nn::Embedding(20, 6));
  auto head = net.linear(6, 20);
  net.learn(tokens(), tokens(), [=](const Tensor& x, const Tensor& y) mutable {
    const Tensor picked = x % 2 == 0;
    return cross_entropy(head(attend(embed(x), false).index({picked})), y.index({picked}));
  });
}

void sparse_embeddings(Net& net) {
  auto embed = net.add(nn::Embedding(nn::EmbeddingOptions(20, 6).sparse(true)));
  auto head = net.linear(6, 3);
  net.classify(tokens(), 3, [=](const Tensor& x) mutable { return head(embed(x).mean(1)); });
  net.configure = [&net](fulgur::Optimizers& optimizers) {
    optimizers.add<torch::optim::Adagrad>(net.parameters(), 0.1);
  };
}

void class_weights_and_smoothing(Net& net) {
  auto body = net.mlp(6, 3);
  net.learn(features(), labels(3), [=](const Tensor& x, const Tensor& y) mutable {
    return functional::cross_entropy(body(x), y,
                                     functional::CrossEntropyFuncOptions()
                                         .weight(torch::tensor({1.F, 3.F, 9.F}))
                                         .label_smoothing(0.3));
  });
}

void large_targets_and_a_small_rate(Net& net) {
  auto body = net.mlp(6, 1);
  net.learn(features(), (torch::rand({n}) + 1) * 1e5,
            [=](const Tensor& x, const Tensor& y) mutable {
              return (body(x).squeeze(1) - y).abs().mean();
            });
  net.configure = [&net](fulgur::Optimizers& optimizers) {
    optimizers.add<torch::optim::SGD>(net.parameters(), 1e-6);
  };
}

void missing_targets_masked(Net& net) {
  auto body = net.mlp(6, 2);
  const Tensor targets = torch::randn({n, 2});
  targets[2][1] = NAN;
  net.learn(features(), targets, [=](const Tensor& x, const Tensor& y) mutable {
    const Tensor known = ~y.isnan();
    return ((body(x) - y.nan_to_num()).square() * known).sum() / known.sum();
  });
}

void autoencoder_ignoring_labels(Net& net) {
  auto body = net.mlp(6, 6);
  net.learn(torch::rand({n, 6}), labels(3), [=](const Tensor& x, const Tensor& /*label*/) {
    return torch::binary_cross_entropy(body(x).sigmoid(), x);
  });
}

void variational_autoencoder(Net& net) {
  auto encoder = net.mlp(6, 4);
  auto decoder = net.mlp(2, 6);
  net.data = features();
  net.training = [=](const fulgur::Batch& batch, fulgur::Step& /*step*/) mutable -> fulgur::Output {
    const auto parts = encoder(batch.tensors<1>()[0]).chunk(2, 1);
    const Tensor z = parts[0] + ((parts[1] / 2).exp() * torch::randn_like(parts[0]));
    return torch::mse_loss(decoder(z), batch.tensors<1>()[0]) +
           (parts[0].square() + parts[1].exp() - parts[1] - 1).mean();
  };
}

void diffusion(Net& net) {
  auto body = net.mlp(7, 6);
  net.data = fulgur::list({features()});
  net.training = [=](const fulgur::Batch& batch, fulgur::Step& /*step*/) mutable -> fulgur::Output {
    const Tensor x = batch[0].tensor();
    const Tensor t = torch::rand({x.size(0), 1});
    const Tensor noise = torch::randn_like(x);
    return torch::mse_loss(body(torch::cat({torch::lerp(x, noise, t), t}, 1)), noise);
  };
}

void gan_with_two_optimizers(Net& net) {
  auto generator = net.mlp(4, 6);
  auto critic = net.mlp(6, 1);
  split_optimizers(net);
  net.data = fulgur::list({features()});
  net.training = [=](const fulgur::Batch& batch, fulgur::Step& step) mutable -> fulgur::Output {
    const Tensor fake = critic(generator(torch::randn({batch[0].tensor().size(0), 4})));
    if (step.optimizer_idx() == 0) return torch::softplus(-fake).mean();
    return (torch::softplus(fake) + torch::softplus(-critic(batch[0].tensor()))).mean();
  };
}

void wasserstein_gan_with_a_penalty(Net& net) {
  auto generator = net.mlp(4, 6);
  auto critic = net.mlp(6, 1);
  split_optimizers(net);
  net.data = fulgur::list({features()});
  net.training = [=](const fulgur::Batch& batch, fulgur::Step& step) mutable -> fulgur::Output {
    const Tensor real = batch[0].tensor();
    const Tensor fake = generator(torch::randn({real.size(0), 4}));
    const Tensor between = torch::lerp(real, fake.detach(), 0.5).requires_grad_();
    const Tensor slope =
        torch::autograd::grad({critic(between).sum()}, {between}, {}, true, true)[0];
    step.backward(
        critic(fake.detach()).mean() - critic(real).mean() + (slope.norm(2, 1) - 1).square().mean(),
        {.optimizer = 1});
    step.optimizer_step(1);
    if ((step.batch_idx() + 1) % 5 != 0) return {};
    step.backward(-critic(fake).mean(), {.optimizer = 0});
    step.optimizer_step(0);
    return {};
  };
}

void step_that_drives_libtorch_itself(Net& net) {
  auto body = net.mlp(6, 3);
  net.data = fulgur::list({features(), labels(3)});
  net.training = [=](const fulgur::Batch& batch, fulgur::Step& step) mutable -> fulgur::Output {
    cross_entropy(body(batch[0].tensor()), batch[1].tensor()).backward();
    step.optimizer().step();
    step.optimizer().zero_grad();
    return {};
  };
}

void contrastive_with_a_learnt_temperature(Net& net) {
  auto left = net.mlp(6, 4);
  auto right = net.mlp(6, 4);
  const Tensor scale = net.weight(torch::ones({}));
  net.learn(features(), features(), [=](const Tensor& x, const Tensor& y) mutable {
    const Tensor logits =
        scale.exp() * functional::normalize(left(x)).matmul(functional::normalize(right(y)).t());
    const Tensor own = torch::arange(x.size(0));
    return cross_entropy(logits, own) + cross_entropy(logits.t(), own);
  });
}

void contrastive_against_fixed_targets(Net& net) {
  auto body = net.mlp(6, 6);
  net.learn(features(), features(), [=](const Tensor& x, const Tensor& y) mutable {
    return cross_entropy(-(body(x).unsqueeze(1) - y).square().sum(2), torch::arange(x.size(0)));
  });
}

void pairwise_ranking(Net& net) {
  auto body = net.mlp(6, 1);
  net.learn(features(), torch::randn({n}), [=](const Tensor& x, const Tensor& y) mutable {
    const Tensor score = body(x);
    return (torch::softplus(score.t() - score) * (y.unsqueeze(1) > y)).mean();
  });
}

void batch_dice(Net& net) {
  auto conv = net.add(nn::Conv2d(3, 1, 1));
  net.learn(images(), torch::rand({n, 1, 6, 6}).round(),
            [=](const Tensor& x, const Tensor& y) mutable {
              const Tensor p = conv(x).sigmoid();
              return 1 - (2 * (p * y).sum() / (p.sum() + y.sum()));
            });
}

void normalised_advantages(Net& net) {
  auto policy = net.mlp(6, 3);
  auto value = net.mlp(6, 1);
  net.data = fulgur::list({features(), labels(3), torch::randn({n})});
  net.training = [=](const fulgur::Batch& batch, fulgur::Step& /*step*/) mutable -> fulgur::Output {
    const auto [x, action, gain] = batch.tensors<3>();
    const Tensor error = gain - value(x).squeeze(1);
    const Tensor advantage = ((error - error.mean()) / (error.std() + 1e-8)).detach();
    return error.square().mean() -
           (policy(x).log_softmax(1).gather(1, action.unsqueeze(1)).squeeze(1) * advantage).mean();
  };
}

void q_learning_with_a_target_network(Net& net) {
  auto online = net.linear(6, 3);
  auto target = net.linear(6, 3);
  net.data = fulgur::list({features(), labels(3), torch::randn({n}), features()});
  net.configure = [&net](fulgur::Optimizers& optimizers) {
    optimizers.add<torch::optim::Adam>(net.children()[0]->parameters());
  };
  net.training = [=](const fulgur::Batch& batch, fulgur::Step& /*step*/) mutable -> fulgur::Output {
    const auto [x, action, reward, next] = batch.tensors<4>();
    return torch::smooth_l1_loss(online(x).gather(1, action.unsqueeze(1)).squeeze(1),
                                 reward + (0.9 * target(next).amax(1).detach()));
  };
}

void mixup(Net& net) {
  auto body = net.mlp(6, 3);
  net.learn(features(), labels(3), [=](const Tensor& x, const Tensor& y) mutable {
    const Tensor other = torch::randperm(x.size(0));
    const Tensor logits = body((0.7 * x) + (0.3 * x.index({other})));
    return (0.7 * cross_entropy(logits, y)) + (0.3 * cross_entropy(logits, y.index({other})));
  });
}

void mixture_of_experts(Net& net) {
  auto router = net.linear(6, 4);
  const std::vector experts{net.linear(6, 3), net.linear(6, 3), net.linear(6, 3), net.linear(6, 3)};
  net.classify(features(), 3, [=](const Tensor& x) mutable {
    const auto [share, chosen] = router(x).softmax(1).max(1);
    Tensor out = torch::zeros({x.size(0), 3});
    for (int64_t i = 0; i < 4; ++i) {
      const Tensor rows = (chosen == i).nonzero().flatten();
      if (rows.numel() > 0) out = out.index_add(0, rows, experts[i](x.index({rows})));
    }
    return out * share.unsqueeze(1);
  });
}

void layers_dropped_at_random(Net& net) {
  const std::vector blocks{net.linear(6, 6), net.linear(6, 6), net.linear(6, 6)};
  auto head = net.linear(6, 3);
  net.classify(features(), 3, [=, &net](Tensor x) {
    for (const auto& block : blocks) {
      if (!net.is_training() || torch::rand({}).item<float>() > 0.7) x = x + block(x);
    }
    return head(x);
  });
}

void uncertainty_weighted_tasks(Net& net) {
  auto body = net.mlp(6, 2);
  const Tensor log_variance = net.weight(torch::zeros({2}));
  net.learn(features(), torch::randn({n, 2}), [=](const Tensor& x, const Tensor& y) mutable {
    return (((body(x) - y).square().mean(0) * (-log_variance).exp()) + log_variance).sum();
  });
}

void one_graph_with_a_dense_adjacency(Net& net) {
  auto first = net.linear(6, 12);
  auto second = net.linear(12, 3);
  net.data = fulgur::list({features(), torch::rand({n, n}), labels(3)});
  net.training = [=](const fulgur::Batch& batch, fulgur::Step& /*step*/) mutable -> fulgur::Output {
    const auto [x, links, y] = batch.tensors<3>();
    return cross_entropy(second(links.matmul(first(x)).relu()), y);
  };
}

void graphs_joined_by_an_edge_list(Net& net) {
  auto first = net.linear(6, 12);
  auto head = net.linear(12, 3);
  const Tensor source = torch::arange(24);
  net.data = fulgur::list({torch::randn({24, 6}), torch::stack({source, source - (source % 3)}),
                           source.div(3, "floor"), labels(3)});
  net.training = [=](const fulgur::Batch& batch, fulgur::Step& /*step*/) mutable -> fulgur::Output {
    const auto [x, edges, graph, y] = batch.tensors<4>();
    const Tensor h = first(x);
    const Tensor passed = h.index_add(0, edges[1], h.index_select(0, edges[0])).relu();
    return cross_entropy(head(torch::zeros({y.size(0), 12}).index_add(0, graph, passed)), y);
  };
}

void physics_informed(Net& net) {
  auto first = net.linear(1, 16);
  auto second = net.linear(16, 1);
  net.data = fulgur::list({torch::rand({n, 1})});
  net.training = [=](const fulgur::Batch& batch, fulgur::Step& /*step*/) mutable -> fulgur::Output {
    const Tensor x = batch[0].tensor().requires_grad_();
    const Tensor u = second(first(x).tanh());
    const Tensor slope = torch::autograd::grad({u}, {x}, {torch::ones_like(u)}, true, true)[0];
    return (slope + u).square().mean() +
           (second(first(torch::zeros({1, 1})).tanh()) - 1).square().mean();
  };
  net.configure = [&net](fulgur::Optimizers& optimizers) {
    optimizers.add<torch::optim::LBFGS>(
        net.parameters(), torch::optim::LBFGSOptions(0.1).line_search_fn("strong_wolfe"));
  };
}

void physics_informed_with_its_own_points(Net& net) {
  auto body = net.mlp(1, 1);
  net.data = fulgur::list({torch::arange(n)});
  net.training = [=](const fulgur::Batch& /*batch*/, fulgur::Step& /*step*/) {
    const Tensor x = torch::rand({32, 1}).requires_grad_();
    const Tensor u = body(x);
    return (torch::autograd::grad({u.sum()}, {x}, {}, true, true)[0] - u + 1).square().mean();
  };
}

void line_of_two_numbers(Net& net) {
  const Tensor slope = net.weight(torch::ones({}));
  const Tensor offset = net.weight(torch::zeros({}));
  net.learn(torch::randn({n}), torch::randn({n}), [=](const Tensor& x, const Tensor& y) mutable {
    return torch::mse_loss((slope * x) + offset, y);
  });
}

}  // namespace

std::vector<Entry> sound_models() {
  return {
      {"perceptron_with_dropout", std::nullopt, perceptron_with_dropout},
      {"as_many_features_as_samples", std::nullopt, as_many_features_as_samples},
      {"convolutions_with_batch_norm", std::nullopt, convolutions_with_batch_norm},
      {"batch_norm_without_running_statistics", std::nullopt,
       batch_norm_without_running_statistics},
      {"written_out_batch_norm", std::nullopt, written_out_batch_norm},
      {"group_instance_and_layer_norm", std::nullopt, group_instance_and_layer_norm},
      {"rms_and_weight_norm", std::nullopt, rms_and_weight_norm},
      {"softmax_output", std::nullopt, softmax_output},
      {"zero_head_and_zero_gate", std::nullopt, zero_head_and_zero_gate},
      {"low_rank_adapter_on_a_frozen_base", std::nullopt, low_rank_adapter_on_a_frozen_base},
      {"lstm_batch_first", std::nullopt, lstm_batch_first},
      {"gru_time_first", std::nullopt, gru_time_first},
      {"cell_writing_into_a_buffer", std::nullopt, cell_writing_into_a_buffer},
      {"packed_sequences", std::nullopt, packed_sequences},
      {"transformer_with_padding", std::nullopt, transformer_with_padding},
      {"causal_language_model", std::nullopt, causal_language_model},
      {"causal_convolution", std::nullopt, causal_convolution},
      {"masked_tokens_picked_out", std::nullopt, masked_tokens_picked_out},
      {"sparse_embeddings", std::nullopt, sparse_embeddings},
      {"class_weights_and_smoothing", std::nullopt, class_weights_and_smoothing},
      {"large_targets_and_a_small_rate", std::nullopt, large_targets_and_a_small_rate},
      {"missing_targets_masked", std::nullopt, missing_targets_masked},
      {"autoencoder_ignoring_labels", std::nullopt, autoencoder_ignoring_labels},
      {"variational_autoencoder", std::nullopt, variational_autoencoder},
      {"diffusion", std::nullopt, diffusion},
      {"gan_with_two_optimizers", std::nullopt, gan_with_two_optimizers},
      {"wasserstein_gan_with_a_penalty", std::nullopt, wasserstein_gan_with_a_penalty,
       /*manual=*/true},
      {"step_that_drives_libtorch_itself", std::nullopt, step_that_drives_libtorch_itself,
       /*manual=*/true},
      {"contrastive_with_a_learnt_temperature", std::nullopt,
       contrastive_with_a_learnt_temperature},
      {"contrastive_against_fixed_targets", std::nullopt, contrastive_against_fixed_targets},
      {"pairwise_ranking", std::nullopt, pairwise_ranking},
      {"batch_dice", std::nullopt, batch_dice},
      {"normalised_advantages", std::nullopt, normalised_advantages},
      {"q_learning_with_a_target_network", std::nullopt, q_learning_with_a_target_network},
      {"mixup", std::nullopt, mixup},
      {"mixture_of_experts", std::nullopt, mixture_of_experts},
      {"layers_dropped_at_random", std::nullopt, layers_dropped_at_random},
      {"uncertainty_weighted_tasks", std::nullopt, uncertainty_weighted_tasks},
      {"one_graph_with_a_dense_adjacency", std::nullopt, one_graph_with_a_dense_adjacency},
      {"graphs_joined_by_an_edge_list", std::nullopt, graphs_joined_by_an_edge_list},
      {"physics_informed", std::nullopt, physics_informed},
      {"physics_informed_with_its_own_points", std::nullopt, physics_informed_with_its_own_points},
      {"line_of_two_numbers", std::nullopt, line_of_two_numbers},
  };
}

}  // namespace zoo
