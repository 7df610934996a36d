#pragma once

#include <optional>
#include <string>
#include <vector>

namespace fulgur::detail {

struct PlotPoint {
  double x = 0;
  double y = 0;
};

/// One curve with axes of its own.
struct Panel {
  std::string title{};
  std::string x_label{};
  std::vector<PlotPoint> points{};  ///< Those that are not finite are counted, and left out.
  bool log_x = false;
  std::optional<PlotPoint> marked{};
};

/// An SVG document with the panels in a grid. Its size does not grow with the number of points.
std::string to_svg(const std::vector<Panel>& panels);

}  // namespace fulgur::detail
