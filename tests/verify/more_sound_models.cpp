#include "verify/zoo.h"

namespace zoo {

namespace {

void vision_transformer(Net& net) {
  auto patch = net.add(nn::Conv2d(nn::Conv2dOptions(3, 6, 3).stride(3)));
  const Tensor token = net.weight(torch::zeros({1, 1, 6}));
  auto project = net.linear(6, 18);
  auto head = net.linear(6, 3);
  net.classify(images(), 3, [=](const Tensor& x) mutable {
    const Tensor h =
        torch::cat({token.expand({x.size(0), 1, 6}), patch(x).flatten(2).transpose(1, 2)}, 1);
    const Tensor parts = project(h).view({-1, 5, 3, 2, 3}).permute({2, 0, 3, 1, 4});
    return head(torch::scaled_dot_product_attention(parts[0], parts[1], parts[2])
                    .transpose(1, 2)
                    .flatten(2)
                    .select(1, 0));
  });
}

void frames_folded_into_the_batch(Net& net) {
  auto frame = net.mlp(6, 4);
  auto head = net.linear(20, 3);
  net.classify(sequences(), 3, [=](const Tensor& x) mutable {
    return head(
        frame(x.transpose(0, 1).reshape({-1, 6})).view({5, -1, 4}).transpose(0, 1).flatten(1));
  });
}

void deep_model_with_batch_norm(Net& net) {
  nn::Sequential layers;
  for (int i = 0; i < 14; ++i) {
    layers->push_back(nn::Linear(6, 6));
    layers->push_back(nn::BatchNorm1d(6));
    layers->push_back(nn::Sigmoid());
  }
  layers->push_back(nn::Linear(6, 3));
  net.add(layers);

  net.classify(features(), 3, [=](const Tensor& x) mutable { return layers->forward(x); });
  net.forward = nullptr;
}

void spectral_norm(Net& net) {
  const Tensor weight = net.weight(torch::randn({3, 6}));
  const Tensor u = net.register_buffer("u", torch::randn({3}));
  net.classify(features(), 3, [=](const Tensor& x) mutable {
    const Tensor v = weight.detach().t().mv(u);
    u.copy_(weight.detach().mv(v)).div_(u.norm());
    return 10 * torch::linear(x, weight / u.clone().dot(weight.mv(v / v.norm())));
  });
}

void running_input_statistics(Net& net) {
  auto body = net.mlp(6, 3);
  const Tensor mean = net.register_buffer("mean", torch::zeros({6}));
  net.classify(features(), 3,
               [=](const Tensor& x) mutable { return body(x - mean.lerp_(x.mean(0), 0.1)); });
}

void softmax_steadied_by_the_largest_score(Net& net) {
  auto body = net.linear(6, 12);
  auto head = net.linear(12, 3);
  net.classify(features(), 3, [=](const Tensor& x) mutable {
    const Tensor h = body(x);
    const Tensor e = (h - h.max()).exp();
    return head(e / e.sum(1, true));
  });
}

void squeeze_and_excitation_of_one_unit(Net& net) {
  auto conv = net.add(nn::Conv2d(3, 4, 3));
  auto down = net.linear(4, 1);
  auto up = net.linear(1, 4);
  auto head = net.linear(64, 3);
  net.classify(images(), 3, [=](const Tensor& x) mutable {
    const Tensor h = conv(x);
    return head((h * up(down(h.mean({2, 3})).relu()).sigmoid().view({-1, 4, 1, 1})).flatten(1));
  });
}

void two_views_contrasted(Net& net) {
  auto body = net.mlp(6, 4);
  net.learn(features(), features(), [=](const Tensor& x, const Tensor& y) mutable {
    const Tensor z = functional::normalize(body(torch::cat({x, y})));
    const int64_t rows = z.size(0);
    return cross_entropy((5 * z.mm(z.t())).masked_fill(torch::eye(rows, torch::kBool), -INFINITY),
                         torch::arange(rows).roll(rows / 2));
  });
}

void cross_correlation_of_views(Net& net) {
  auto body = net.mlp(6, 4);
  auto norm = net.add(nn::BatchNorm1d(nn::BatchNormOptions(4).affine(false)));
  net.learn(features(), features(), [=](const Tensor& x, const Tensor& y) mutable {
    return ((norm(body(x)).t().mm(norm(body(y))) / x.size(0)) - torch::eye(4)).square().sum();
  });
}

void hardest_triplets(Net& net) {
  auto body = net.mlp(6, 4);
  net.learn(features(), labels(3), [=](const Tensor& x, const Tensor& y) mutable {
    const Tensor z = body(x);
    const Tensor d = torch::cdist(z, z);
    const Tensor same = y.unsqueeze(1) == y;
    return ((d * same).amax(1) - (d + (1e3 * same)).amin(1) + 1).relu().mean();
  });
}

void survival_by_risk_sets(Net& net) {
  auto body = net.mlp(6, 1);
  net.learn(features(), torch::rand({n}), [=](const Tensor& x, const Tensor& y) mutable {
    const Tensor risk = body(x).squeeze(1);
    return ((risk.exp() * (y >= y.unsqueeze(1))).sum(1).log() - risk).mean();
  });
}

void generator_matching_moments(Net& net) {
  auto generator = net.mlp(4, 6);
  net.learn(features(), labels(3), [=](const Tensor& x, const Tensor& /*label*/) {
    const Tensor fake = generator(torch::randn({x.size(0), 4}));
    return (2 * (fake.unsqueeze(1) - x).abs().mean()) - (fake.unsqueeze(1) - fake).abs().mean();
  });
}

void quantised_autoencoder(Net& net) {
  auto encoder = net.linear(6, 4);
  auto codes = net.add(nn::Embedding(10, 4));
  auto decoder = net.linear(4, 6);
  net.data = fulgur::list({features()});
  net.training = [=](const fulgur::Batch& batch, fulgur::Step& /*step*/) mutable -> fulgur::Output {
    const Tensor z = encoder(batch[0].tensor());
    const Tensor code = codes(torch::cdist(z, codes->weight).argmin(1));
    return torch::mse_loss(decoder(z + (code - z).detach()), batch[0].tensor()) +
           torch::mse_loss(code, z.detach()) + torch::mse_loss(z, code.detach());
  };
}

void matrix_factorisation(Net& net) {
  auto users = net.add(nn::Embedding(30, 4));
  auto items = net.add(nn::Embedding(9, 4));
  net.data = fulgur::dict({{"pair", fulgur::dict({{"user", torch::randint(30, {n})},
                                                  {"item", torch::randint(9, {n})}})},
                           {"id", torch::arange(n)},
                           {"rating", torch::rand({n})}});
  net.training = [=](const fulgur::Batch& batch, fulgur::Step& /*step*/) mutable -> fulgur::Output {
    const auto [user, item] = batch["pair"].tensors<2>();
    return torch::mse_loss((users(user) * items(item)).sum(1), batch["rating"].tensor());
  };
}

void sequences_cut_one_by_one(Net& net) {
  auto gru = net.add(nn::GRU(6, 12));
  auto head = net.linear(12, 3);
  net.data = fulgur::list({sequences(), torch::randint(2, 6, {n}), labels(3)});
  net.training = [=](const fulgur::Batch& batch, fulgur::Step& /*step*/) mutable -> fulgur::Output {
    const auto [x, lengths, y] = batch.tensors<3>();
    std::vector<Tensor> rows;
    rows.reserve(x.size(0));
    for (int64_t i = 0; i < x.size(0); ++i) {
      rows.push_back(
          head(std::get<1>(gru(x[i].slice(0, 0, lengths[i].item<int64_t>()).unsqueeze(1)))[0]));
    }
    return cross_entropy(torch::cat(rows), y);
  };
}

void speech_with_ctc(Net& net) {
  auto body = net.mlp(6, 20);
  net.learn(sequences(), tokens().slice(1, 0, 2), [=](const Tensor& x, const Tensor& y) mutable {
    return torch::ctc_loss(body(x).log_softmax(2).transpose(0, 1), y, torch::full({x.size(0)}, 5),
                           torch::full({x.size(0)}, 2));
  });
}

void time_first_with_a_shared_mask(Net& net) {
  auto attention = net.add(nn::MultiheadAttention(6, 2));
  auto head = net.linear(6, 3);
  net.data =
      fulgur::list({torch::randn({5, n, 6}), torch::full({5, 5}, -INFINITY).triu(1), labels(3)});
  net.training = [=](const fulgur::Batch& batch, fulgur::Step& /*step*/) mutable -> fulgur::Output {
    const auto [x, mask, y] = batch.tensors<3>();
    return cross_entropy(head(std::get<0>(attention(x, x, x, Tensor(), false, mask))[-1]), y);
  };
}

void state_kept_between_batches(Net& net) {
  auto gru = net.add(nn::GRU(nn::GRUOptions(6, 12).batch_first(true)));
  auto head = net.linear(12, 3);
  const auto state = std::make_shared<Tensor>(torch::zeros({1, n, 12}));
  net.register_state("state", *state);
  net.classify(sequences(), 3, [=](const Tensor& x) mutable {
    const Tensor last = std::get<1>(gru(x, *state));
    *state = last.detach();
    return head(last[0]);
  });
}

void student_of_a_moving_average(Net& net) {
  auto student = net.add(nn::Linear(6, 4));
  auto teacher = net.add(nn::Linear(6, 4));
  net.data = fulgur::list({features(), features()});
  for (const Tensor& weight : teacher->parameters()) weight.requires_grad_(false);
  net.training = [=](const fulgur::Batch& batch, fulgur::Step& step) mutable -> fulgur::Output {
    step.backward(
        -torch::cosine_similarity(student(batch[0].tensor()), teacher(batch[1].tensor())).mean());
    if (step.batch_idx() % 4 == 3) step.optimizer_step();
    teacher->weight.lerp_(student->weight.detach(), 0.01);
    return {};
  };
}

void head_that_joins_later(Net& net) {
  auto main = net.linear(6, 3);
  auto late = net.linear(6, 3);
  net.data = fulgur::list({features(), labels(3)});
  net.training = [=](const fulgur::Batch& batch, fulgur::Step& step) mutable -> fulgur::Output {
    const auto [x, y] = batch.tensors<2>();
    return cross_entropy(step.global_step() < 4 ? main(x) : main(x) + late(x), y);
  };
}

void warm_up_from_zero(Net& net) {
  struct WarmUp : fulgur::Schedule {
    fulgur::Interval interval() const override { return fulgur::Interval::step; }
    double learning_rate(const fulgur::SchedulePoint& point) const override {
      return point.base_lr * std::min(1.0, static_cast<double>(point.count) / 1000);
    }
  };
  auto body = net.mlp(6, 6);
  const Tensor head = net.weight(torch::zeros({6, 3}));
  net.classify(features(), 3, [=](const Tensor& x) mutable { return body(x).mm(head); });
  net.configure = [&net](fulgur::Optimizers& optimizers) {
    optimizers.add<torch::optim::AdamW>(net.parameters(), 1e-3).schedule(WarmUp());
  };
}

void reduced_precision_flattened_by_batch_size(Net& net) {
  auto body = net.mlp(108, 3);
  net.to(torch::kBFloat16);
  net.data = fulgur::list({images().to(torch::kBFloat16), labels(3)});
  net.training = [=](const fulgur::Batch& batch, fulgur::Step& step) mutable -> fulgur::Output {
    return cross_entropy(body(batch[0].tensor().div_(2).view({step.batch_size(), -1})),
                         batch[1].tensor());
  };
}

void weights_by_the_batchs_class_counts(Net& net) {
  auto body = net.mlp(6, 3);
  net.learn(features(), labels(3), [=](const Tensor& x, const Tensor& y) mutable {
    const Tensor counts = torch::bincount(y, {}, 3).index({y});
    return -(body(x).log_softmax(1).gather(1, y.unsqueeze(1)).squeeze(1) / counts).sum();
  });
}

void accumulating_by_hand(Net& net) {
  auto body = net.mlp(6, 3);
  net.data = fulgur::list({features(), labels(3)});
  net.training = [=](const fulgur::Batch& batch, fulgur::Step& step) -> fulgur::Output {
    step.backward(cross_entropy(body(batch[0].tensor()), batch[1].tensor()) / 4);
    if ((step.batch_idx() + 1) % 4 == 0) step.optimizer_step();
    return {};
  };
}

void graphs_with_as_many_features(Net& net) {
  auto first = net.linear(n, 12);
  auto head = net.linear(12, 3);
  net.data = fulgur::list({torch::randn({3 * n, n}), torch::arange(3 * n) % n, labels(3)});
  net.training = [=](const fulgur::Batch& batch, fulgur::Step& /*step*/) {
    const auto [x, graph, y] = batch.tensors<3>();
    return cross_entropy(head(torch::zeros({y.size(0), 12}).index_add(0, graph, first(x).relu())),
                         y);
  };
}

void output_normalised_without_parameters(Net& net) {
  auto body = net.mlp(6, 3);
  net.classify(features(), 3, [=](const Tensor& x) { return torch::layer_norm(body(x), {3}); });
}

}  // namespace

std::vector<Entry> more_sound_models() {
  return {
      {"output_normalised_without_parameters", std::nullopt, output_normalised_without_parameters},
      {"accumulating_by_hand", std::nullopt, accumulating_by_hand, /*manual=*/true},
      {"graphs_with_as_many_features", std::nullopt, graphs_with_as_many_features},
      {"vision_transformer", std::nullopt, vision_transformer},
      {"frames_folded_into_the_batch", std::nullopt, frames_folded_into_the_batch},
      {"deep_model_with_batch_norm", std::nullopt, deep_model_with_batch_norm},
      {"spectral_norm", std::nullopt, spectral_norm},
      {"running_input_statistics", std::nullopt, running_input_statistics},
      {"softmax_steadied_by_the_largest_score", std::nullopt,
       softmax_steadied_by_the_largest_score},
      {"squeeze_and_excitation_of_one_unit", std::nullopt, squeeze_and_excitation_of_one_unit},
      {"two_views_contrasted", std::nullopt, two_views_contrasted},
      {"cross_correlation_of_views", std::nullopt, cross_correlation_of_views},
      {"hardest_triplets", std::nullopt, hardest_triplets},
      {"survival_by_risk_sets", std::nullopt, survival_by_risk_sets},
      {"generator_matching_moments", std::nullopt, generator_matching_moments},
      {"quantised_autoencoder", std::nullopt, quantised_autoencoder},
      {"matrix_factorisation", std::nullopt, matrix_factorisation},
      {"sequences_cut_one_by_one", std::nullopt, sequences_cut_one_by_one},
      {"speech_with_ctc", std::nullopt, speech_with_ctc},
      {"time_first_with_a_shared_mask", std::nullopt, time_first_with_a_shared_mask},
      {"state_kept_between_batches", std::nullopt, state_kept_between_batches},
      {"student_of_a_moving_average", std::nullopt, student_of_a_moving_average, /*manual=*/true},
      {"head_that_joins_later", std::nullopt, head_that_joins_later},
      {"warm_up_from_zero", std::nullopt, warm_up_from_zero},
      {"reduced_precision_flattened_by_batch_size", std::nullopt,
       reduced_precision_flattened_by_batch_size},
      {"weights_by_the_batchs_class_counts", std::nullopt, weights_by_the_batchs_class_counts},
  };
}

}  // namespace zoo
