#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "loggers/svg_plot.h"

namespace fulgur::detail {

/// The bound keeps the length of an axis finite.
inline bool fits_on_axes(PlotPoint point) {
  return std::abs(point.x) < 1e300 && std::abs(point.y) < 1e300;
}

/// Maps the values of one coordinate to pixels, with a margin.
struct PlotAxis {
  double low, high, from_pixel, to_pixel;

  static PlotAxis around(const std::vector<PlotPoint>& points, double PlotPoint::* coordinate,
                         double from_pixel, double to_pixel) {
    const auto [least, most] = std::ranges::minmax(points, {}, coordinate);
    const double low = least.*coordinate, high = most.*coordinate;
    const bool flat = high - low <= (1e-9 * std::abs(high)) + 1e-300;
    const double flat_margin = std::abs(high) > 1e-300 ? std::abs(high) / 10 : 1;
    const double margin = flat ? flat_margin : (high - low) / 25;
    return {low - margin, high + margin, from_pixel, to_pixel};
  }

  double pixel(double value) const {
    return std::lerp(from_pixel, to_pixel, (value - low) / (high - low));
  }

  /// Multiples of 1, 2 or 5 times a power of ten.
  std::vector<double> ticks(double least_spacing, double most_steps = 6) const {
    const double rough = std::max((high - low) / most_steps, least_spacing);
    const double power = std::pow(10, std::floor(std::log10(rough)));
    double spacing = 10 * power;
    for (const double multiple : {5, 2, 1}) {
      if (multiple * power >= rough) spacing = multiple * power;
    }
    std::vector<double> values;
    for (auto i = std::llround(std::ceil(low / spacing)); static_cast<double>(i) * spacing <= high;
         ++i)
      values.push_back(static_cast<double>(i) * spacing);
    return values;
  }
};

}  // namespace fulgur::detail
