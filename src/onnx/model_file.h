#pragma once

#include <filesystem>
#include <string>

#include "onnx/convert/graph.h"

namespace fulgur::detail::onnx {

/// Runs ONNX's checker on the graph, and replaces the file. Weights that are too large for one
/// file go to another, whose name ends in ".data".
void write_model(const Graph& graph, const std::string& description,
                 const std::filesystem::path& path);

}  // namespace fulgur::detail::onnx
