// Two ways for the example's values to reach a graph that a single recording cannot see.
#pragma once

#include <string>
#include <vector>

#include "onnx/record/recorder.h"
#include "onnx/sizes/axes.h"

namespace fulgur::detail::onnx {

/// Throws if the pass ignores one of its inputs, and uses the example's tensor in its place.
void refuse_captured_example(const Recording& recording, const std::vector<at::Tensor>& example,
                             const std::vector<std::string>& names);

/// Throws if the pass records another graph when only the values of its inputs change.
void refuse_hidden_reads(const Pass& pass, const std::vector<at::Tensor>& example,
                         const std::vector<Axis>& axes, StoredTensors& stored);

}  // namespace fulgur::detail::onnx
