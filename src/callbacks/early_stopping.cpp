#include "fulgur/callbacks/early_stopping.h"

#include <cmath>

#include "callbacks/monitor.h"
#include "core/fail.h"

namespace fulgur {

using detail::is_better;

EarlyStopping::EarlyStopping(EarlyStoppingOptions options) : options_(std::move(options)) {
  if (options_.monitor.empty()) {
    detail::fail("EarlyStopping: monitor is empty; name a logged metric, such as \"val_loss\"");
  }
  detail::require_at_least("EarlyStopping", "patience", options_.patience, 0);
  detail::require_at_least("EarlyStopping", "min_delta", options_.min_delta, 0);
}

void EarlyStopping::setup(Context& context) {
  if (context.fitting()) *this = EarlyStopping(options_);
}

// A restored run that had stopped stays stopped, unless the options have become more lenient.
void EarlyStopping::on_train_start(Context& context) { stop_if_due(context); }

void EarlyStopping::on_metrics(MetricsReady& ready) {
  if (!ready.ends_epoch() || !ready.fitting()) return;
  const std::optional<double> value = ready.fresh().get(options_.monitor);
  if (!value) {
    if (!latest_ && options_.strict) {
      detail::complain_if_missing(ready, "EarlyStopping", options_.monitor, warned_);
    }
    return;
  }

  latest_ = value;
  if (best_ ? is_better(options_.mode, *value, *best_, options_.min_delta) : !std::isnan(*value)) {
    best_ = value;
    checks_without_gain_ = 0;
  } else {
    ++checks_without_gain_;
  }
  stop_if_due(ready);
}

std::optional<std::string> EarlyStopping::reason_to_stop() const {
  if (!latest_) return std::nullopt;
  if (options_.check_finite && !std::isfinite(*latest_)) return fmt::format("is {}", *latest_);
  if (const auto goal = options_.stopping_threshold;
      goal && is_better(options_.mode, *latest_, *goal)) {
    return fmt::format("is {:.4g}, past the stopping threshold of {:.4g}", *latest_, *goal);
  }
  if (const auto worst = options_.divergence_threshold;
      worst && is_better(options_.mode, *worst, *latest_)) {
    return fmt::format("is {:.4g}, past the divergence threshold of {:.4g}", *latest_, *worst);
  }
  if (checks_without_gain_ > 0 && checks_without_gain_ >= options_.patience) {
    return fmt::format("has not improved on {:.4g} in {} check{}", best_.value_or(*latest_),
                       checks_without_gain_, checks_without_gain_ == 1 ? "" : "s");
  }
  return std::nullopt;
}

void EarlyStopping::stop_if_due(Context& context) {
  const std::optional<std::string> reason = reason_to_stop();
  if (!reason) return;
  context.request_stop();
  if (!std::exchange(announced_, true) && context.rank() == 0) {
    detail::inform("EarlyStopping: {} {}", options_.monitor, *reason);
  }
}

void EarlyStopping::save_state(State& state) const {
  state.set("monitor", options_.monitor);
  state.set("checks_without_gain", checks_without_gain_);
  if (best_) state.set("best", *best_);
  if (latest_) state.set("latest", *latest_);
}

void EarlyStopping::load_state(const State& state) {
  *this = EarlyStopping(options_);
  if (const auto saved = state.get<std::string>("monitor"); saved != options_.monitor) {
    detail::warn("EarlyStopping: the checkpoint monitored \"{}\", so \"{}\" starts afresh", saved,
                 options_.monitor);
    return;
  }
  checks_without_gain_ = state.get<int64_t>("checks_without_gain");
  if (state.contains("best")) best_ = state.get<double>("best");
  if (state.contains("latest")) latest_ = state.get<double>("latest");
}

}  // namespace fulgur
