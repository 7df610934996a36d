#pragma once

#include <memory>

#include "fulgur/hooks/logger.h"

namespace fulgur {

namespace detail {
class MetricsFile;
}

/// Writes metrics.csv and hparams.yaml into the run's folder. The Trainer has one by default.
class CSVLogger final : public Logger {
 public:
  void on_run_start(Context& context) override;
  void log_metrics(LogRow& row) override;
  void on_run_end(Context& context) override;

 private:
  void open(const Context& context);

  std::shared_ptr<detail::MetricsFile> file_;
};

}  // namespace fulgur
