#pragma once

#include <vector>

#include "exported/program.h"
#include "fulgur/core/tree.h"

namespace fulgur::detail::exported {

/// Where the module is now, against where it was when it was exported.
struct Target {
  c10::Device device = c10::kCPU;
  bool exported_on_cpu = true;
  c10::ScalarType exported_type = c10::ScalarType::Undefined;
  c10::ScalarType type = c10::ScalarType::Undefined;

  /// A model that was exported on a GPU meant its uses of the CPU.
  c10::Device device_for(bool was_cpu) const {
    return was_cpu && !exported_on_cpu ? c10::Device(c10::kCPU) : device;
  }
  c10::ScalarType type_for(c10::ScalarType exported) const {
    return exported == exported_type ? type : exported;
  }
};

/// The state of one call.
struct Frame {
  std::vector<c10::IValue> slots;
  std::vector<bool> training;  ///< For each of the program's modules.
  Target target{};
};

/// Runs the graph through the dispatcher, on a frame that holds its weights and inputs.
Tree run_program(const Program& program, Frame frame);

}  // namespace fulgur::detail::exported
