#pragma once

#include <string>
#include <vector>

#include "loggers/svg_plot.h"

namespace fulgur::detail {

struct TextPlotStyle {
  size_t columns = 80;
  bool colour = false;  ///< Without it, each of several curves is drawn with a sign of its own.
};

/// The panels side by side, as many as fit, below the legend.
std::string to_text(const std::vector<Panel>& panels, const std::vector<std::string>& legend,
                    TextPlotStyle style);

}  // namespace fulgur::detail
