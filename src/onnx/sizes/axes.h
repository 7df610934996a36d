#pragma once

#include <optional>
#include <string>
#include <vector>

#include "fulgur/onnx/export.h"

namespace fulgur::detail::onnx {

/// A dynamic size, which several inputs may share.
struct Axis {
  struct Place {
    size_t input;
    int64_t dim;
    bool operator==(const Place&) const = default;
  };

  std::string name;
  int64_t example;
  std::optional<int64_t> min{}, max{};
  std::vector<Place> places{};
};

/// A size for each axis.
using Sizes = std::vector<int64_t>;

std::vector<Axis> resolve_axes(const std::vector<at::Tensor>& inputs,
                               const std::vector<std::string>& names, const OnnxOptions& options);

/// The sizes that differ from `other`, such as "length = 3".
std::string describe_sizes(const std::vector<Axis>& axes, const Sizes& sizes, const Sizes& other);

}  // namespace fulgur::detail::onnx
