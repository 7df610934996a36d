#include "fulgur/loggers/csv_logger.h"

#include <fcntl.h>

#include "fulgur/hooks/module.h"
#include "loggers/metrics_file.h"
#include "loggers/yaml.h"

namespace fulgur {

void CSVLogger::on_run_start(Context& context) {
  first_step_ = context.global_step();
  if (!context.restored_from()) restored_rows_.reset();
  // Other runs touch no file until they log something: a resumed one may have nothing left to do.
  if (context.fitting() && !restored_rows_) open(context);
}

void CSVLogger::open(const Context& context) {
  const std::filesystem::path folder = context.run_dir();
  const std::filesystem::path metrics = folder / "metrics.csv";
  if (context.fitting() || !std::filesystem::exists(folder / "hparams.yaml")) {
    detail::replace_file(folder / "hparams.yaml", detail::to_yaml(context.module().hparams()));
  }
  const auto& origin = context.restored_from();
  if (restored_rows_ && origin && !origin->run_dir.empty() && origin->run_dir != folder &&
      std::filesystem::exists(origin->run_dir / "metrics.csv")) {
    detail::replace_file(metrics,
                         detail::File(origin->run_dir / "metrics.csv", O_RDONLY).read_all());
  }
  file_ = std::make_shared<detail::MetricsFile>(metrics, restored_rows_);
}

void CSVLogger::log_metrics(LogRow& row) {
  if (!file_) open(row);
  file_->append(row.current_epoch(), row.step(), row.values());
}

void CSVLogger::on_run_end(Context& context) {
  if (!file_ && restored_rows_ && context.global_step() > first_step_) open(context);
  const auto file = std::exchange(*this, {}).file_;
  if (const auto curves = file ? file->curves() : std::vector<detail::Panel>(); !curves.empty())
    detail::replace_file(context.run_dir() / "curves.svg", detail::to_svg(curves));
}

void CSVLogger::save_state(State& state) const {
  state.set("rows", file_ ? file_->rows() : restored_rows_.value_or(0));
}

void CSVLogger::load_state(const State& state) {
  restored_rows_ = std::max<int64_t>(state.get<int64_t>("rows"), 0);
}

}  // namespace fulgur
