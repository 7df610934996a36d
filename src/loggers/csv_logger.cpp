#include "fulgur/loggers/csv_logger.h"

#include "fulgur/hooks/module.h"
#include "loggers/metrics_file.h"
#include "loggers/yaml.h"

namespace fulgur {

void CSVLogger::on_run_start(Context& context) {
  // Other runs get a folder only if they log something.
  if (context.fitting()) open(context);
}

void CSVLogger::open(const Context& context) {
  const std::filesystem::path folder = context.run_dir();
  if (context.fitting() || !std::filesystem::exists(folder / "hparams.yaml")) {
    detail::replace_file(folder / "hparams.yaml", detail::to_yaml(context.module().hparams()));
  }
  file_ = std::make_shared<detail::MetricsFile>(folder / "metrics.csv", std::nullopt);
}

void CSVLogger::log_metrics(LogRow& row) {
  if (!file_) open(row);
  file_->append(row.current_epoch(), row.step(), row.values());
}

void CSVLogger::on_run_end(Context& /*context*/) { file_.reset(); }

}  // namespace fulgur
