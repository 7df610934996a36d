#pragma once

#include <string>
#include <vector>

#include "onnx/convert/graph.h"
#include "onnx/sizes/program.h"

namespace fulgur::detail::onnx {

/// Fills an empty graph.
void convert(const Program& program, const std::vector<std::string>& input_names,
             const std::vector<std::string>& output_names, Graph& graph);

}  // namespace fulgur::detail::onnx
