#include "fulgur/callbacks/weight_averaging.h"

#include "checkpoint/weights.h"
#include "core/fail.h"
#include "core/tensors.h"
#include "fulgur/hooks/module.h"

namespace fulgur {

namespace {

torch::Tensor average_of(const State& average, const std::string& name,
                         const torch::Tensor& weight) {
  if (!average.contains(name) || average.get<torch::Tensor>(name).sizes() != weight.sizes()) {
    detail::fail(
        "WeightAveraging: {} has appeared or changed its shape since averaging began; "
        "set start to a later point",
        name);
  }
  return average.get<torch::Tensor>(name).to(weight.device());
}

}  // namespace

WeightAveraging::WeightAveraging(WeightAveragingOptions options) : options_(options) {
  if (options.decay && !(*options.decay >= 0 && *options.decay <= 1))
    detail::fail("WeightAveraging: decay must be from 0 to 1, but is {}", *options.decay);
  detail::require_at_least("WeightAveraging", "every_n", options.every_n, 1);
  detail::require_at_least("WeightAveraging", "start", options.start, 0);
}

void WeightAveraging::setup(Context& /*context*/) { *this = WeightAveraging(options_); }

void WeightAveraging::on_train_start(Context& context) { step_seen_ = context.global_step(); }

// Unlike on_train_batch_end, this also follows a short window at the end of a stream.
void WeightAveraging::on_metrics(MetricsReady& ready) {
  if (options_.interval != Interval::step || ready.stage() != Stage::fit) return;
  if (std::exchange(step_seen_, ready.global_step()) != ready.global_step())
    update_if_due(ready, ready.global_step());
}

void WeightAveraging::on_train_epoch_end(EpochEnd& end) {
  if (options_.interval == Interval::epoch) update_if_due(end, end.current_epoch() + 1);
}

void WeightAveraging::update_if_due(Context& context, int64_t intervals_done) {
  const int64_t since_start = intervals_done - options_.start;
  if (since_start <= 0 || since_start % options_.every_n != 0) return;
  const torch::NoGradGuard no_grad;
  const double share = options_.decay ? 1 - *options_.decay : 1 / static_cast<double>(updates_ + 1);
  for (const auto& [name, weight] : detail::named_weights(context.module())) {
    if (weight.layout() != at::kStrided) continue;
    const bool real = weight.is_floating_point() || weight.is_complex();
    // Half precision would round a small share away.
    const torch::Tensor now =
        real ? weight.to(c10::promoteTypes(weight.scalar_type(), at::kFloat)) : weight;
    average_.set(name, real && updates_ > 0 ? average_of(average_, name, weight).lerp_(now, share)
                                            : now.clone());
  }
  ++updates_;
}

void WeightAveraging::put_average_in(Context& context) {
  if (updates_ == 0) return;
  const torch::NoGradGuard no_grad;
  for (const auto& [name, weight] : detail::named_weights(context.module())) {
    if (weight.layout() != at::kStrided) continue;
    if (context.fitting() && context.stage() == Stage::validate)
      set_aside_.emplace_back(weight, weight.clone());
    detail::overwrite(weight, average_of(average_, name, weight).to(weight.scalar_type()));
  }
}

void WeightAveraging::put_training_weights_back() {
  const torch::NoGradGuard no_grad;
  // Backwards, since a tied weight was set aside a second time with the average in it.
  for (; !set_aside_.empty(); set_aside_.pop_back())
    detail::overwrite(set_aside_.back().first, set_aside_.back().second);
}

void WeightAveraging::on_train_end(Context& context) { put_average_in(context); }
void WeightAveraging::on_validation_start(Context& context) { put_average_in(context); }
void WeightAveraging::on_validation_end(Context& /*context*/) { put_training_weights_back(); }
void WeightAveraging::on_test_start(Context& context) { put_average_in(context); }
void WeightAveraging::on_predict_start(Context& context) { put_average_in(context); }
void WeightAveraging::on_exception(Failure& /*failure*/) { put_training_weights_back(); }

void WeightAveraging::save_state(State& state) const {
  state.set("average", average_);
  state.set("updates", updates_);
}

void WeightAveraging::load_state(const State& state) {
  average_ = state.get<State>("average").clone();
  updates_ = state.get<int64_t>("updates");
}

}  // namespace fulgur
