#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "loggers/svg_plot.h"

namespace fulgur::detail {

using RunCurves = std::map<std::string, std::vector<PlotPoint>>;

/// Each metric of a metrics.csv against the column `x`, which is "step" or "epoch". It changes no
/// file. A cell that could mean two numbers, or none, is an error with line and column.
RunCurves read_curves(const std::filesystem::path& file, const std::string& x);

}  // namespace fulgur::detail
