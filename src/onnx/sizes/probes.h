// In C++ a size is a plain integer, so one recording cannot tell it from a constant.
#pragma once

#include <vector>

#include "onnx/record/recorder.h"
#include "onnx/sizes/axes.h"

namespace fulgur::detail::onnx {

struct Probe {
  Sizes sizes;
  Recording recording;
};

/// Records the pass at the example's sizes, and at many others that the module accepts. It
/// narrows the range of an axis to the sizes at which an imported model's guards hold.
std::vector<Probe> record_probes(const Pass& pass, const std::vector<at::Tensor>& inputs,
                                 std::vector<Axis>& axes, StoredTensors& stored);

}  // namespace fulgur::detail::onnx
