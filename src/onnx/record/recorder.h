#pragma once

#include <functional>
#include <vector>

#include "fulgur/core/error.h"
#include "onnx/record/recording.h"
#include "onnx/record/stored_tensors.h"

namespace fulgur::detail::onnx {

/// The pass did something that no graph can, as opposed to failing by itself.
struct Refusal : Error {
  using Error::Error;
};

using Pass = std::function<std::vector<at::Tensor>(const std::vector<at::Tensor>&)>;

/// Runs the pass on copies of the inputs, and records the calls that its outputs need.
/// With `needs_all_chunks` it fails where aten::chunk returns fewer pieces than it was asked for,
/// since the module would read past the end of them.
Recording record(const Pass& pass, const std::vector<at::Tensor>& inputs, StoredTensors& stored,
                 bool needs_all_chunks);

}  // namespace fulgur::detail::onnx
