#pragma once

#include <map>
#include <string>

#include "fulgur/core/state.h"

namespace fulgur::detail {

/// A State taken apart into JSON and the dense tensors that the JSON names.
struct EncodedState {
  std::string json;
  std::map<std::string, torch::Tensor> tensors;
};

/// The tensors of the entry "weights" keep their own names. Opaque values become nothing.
EncodedState encode(const State& state);

}  // namespace fulgur::detail
