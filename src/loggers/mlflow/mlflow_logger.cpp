#include "fulgur/loggers/mlflow_logger.h"

#include <cstdlib>
#include <random>

#include "core/fail.h"
#include "fulgur/hooks/module.h"
#include "loggers/mlflow/sender.h"
#include "loggers/yaml.h"

namespace fulgur {

namespace {

void default_to_variable(std::string& option, const char* variable) {
  if (const char* value = std::getenv(variable); value && option.empty()) option = value;
}

/// Made here, so that a checkpoint can name its run before the server has answered.
std::string new_run_key() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random());
}

}  // namespace

MLflowLogger::MLflowLogger(MLflowLoggerOptions options) : options_(std::move(options)) {
  std::string& uri = options_.tracking_uri;
  default_to_variable(uri, "MLFLOW_TRACKING_URI");
  default_to_variable(options_.token, "MLFLOW_TRACKING_TOKEN");
  if (!uri.starts_with("http://") && !uri.starts_with("https://")) {
    detail::fail(
        "MLflowLogger: set tracking_uri or MLFLOW_TRACKING_URI to the http:// or https:// "
        "address of an MLflow server");
  }
  while (uri.ends_with('/')) uri.pop_back();
  if (options_.experiment_name.empty())
    detail::fail("MLflowLogger: experiment_name is empty; set it");
  detail::require_at_least("MLflowLogger", "flush_timeout", options_.flush_timeout.count(), 0);
  detail::require_at_least("MLflowLogger", "max_queued_values", options_.max_queued_values, 1);
}

void MLflowLogger::on_run_start(Context& context) {
  const auto& origin = context.restored_from();
  const std::string restored = std::exchange(restored_key_, {});
  // An evaluation belongs to the run before it.
  if (context.fitting()) run_key_ = origin && origin->continued ? restored : "";
  if (run_key_.empty()) run_key_ = new_run_key();

  std::vector<detail::MLflowParam> params;
  for (const auto& [name, value] : detail::flattened(context.module().hparams()))
    params.emplace_back(
        name, std::visit([](const auto& held) { return fmt::format("{}", held); }, value));
  sender_ = std::make_shared<detail::MLflowSender>(options_, run_key_, std::move(params));
  callers_exception_ = std::current_exception();
}

void MLflowLogger::log_metrics(LogRow& row) {
  if (const std::string fault = sender_->add(row.step(), row.values()); !fault.empty())
    detail::warn("MLflowLogger: {}; training goes on", fault);
}

void MLflowLogger::on_run_end(Context& /*context*/) {
  // After a failure, this is called while the run's exception is being handled.
  const bool failed = std::current_exception() != std::exchange(callers_exception_, nullptr);
  const auto outcome = std::exchange(sender_, nullptr)->finish(failed ? "FAILED" : "FINISHED");
  run_id_ = outcome.run_id;
  unsent_ = outcome.unsent;
  if (unsent_ > 0 || !outcome.closed) {
    detail::warn("MLflowLogger: {} values{} could not be sent: {}", unsent_,
                 outcome.closed ? "" : " and the end of the run",
                 outcome.fault.empty() ? "flush_timeout ran out" : outcome.fault);
  }
}

void MLflowLogger::save_state(State& state) const { state.set("run_key", run_key_); }

void MLflowLogger::load_state(const State& state) {
  restored_key_ = state.get<std::string>("run_key");
  // The key goes into a search expression.
  if (restored_key_.find_first_not_of("0123456789abcdef") != std::string::npos)
    restored_key_.clear();
}

}  // namespace fulgur
