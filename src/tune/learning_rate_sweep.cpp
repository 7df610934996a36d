#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <optional>

#include "core/fail.h"
#include "core/output_file.h"
#include "fulgur/tune/find_learning_rate.h"
#include "loggers/svg_plot.h"

namespace fulgur {

std::optional<double> LearningRateSweep::suggestion() const {
  // The first points average few batches, so their slopes are mostly noise.
  constexpr int64_t unsettled = 10, reach = 2;
  if (std::ssize(points_) <= unsettled + reach) return std::nullopt;
  const int64_t lowest =
      std::ranges::min_element(points_.begin() + unsettled, points_.end(), {}, &Point::loss) -
      points_.begin();
  std::optional<double> rate;
  double steepest = 0;
  for (int64_t i = unsettled + reach; i + reach <= lowest; ++i) {
    const double fall = points_[i - reach].loss - points_[i + reach].loss;
    if (fall <= steepest) continue;
    steepest = fall;
    rate = points_[i].learning_rate;
  }
  return rate;
}

void LearningRateSweep::plot(const std::filesystem::path& path) const {
  const std::optional<double> rate = suggestion();
  detail::Panel panel{
      .title = rate ? fmt::format("loss; suggested learning rate {:.2g}", *rate) : "loss",
      .x_label = "learning rate",
      .log_x = true};
  for (const Point& point : points_) {
    panel.points.push_back({.x = point.learning_rate, .y = point.loss});
    if (point.learning_rate == rate) panel.marked = panel.points.back();
  }
  detail::write_output(path, detail::to_svg({panel}));
}

}  // namespace fulgur
