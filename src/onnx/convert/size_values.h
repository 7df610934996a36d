#pragma once

#include <map>
#include <vector>

#include "onnx/convert/graph.h"
#include "onnx/sizes/formula.h"

namespace fulgur::detail::onnx {

/// Computes, in the graph, the numbers that a module derived from the sizes of its tensors.
class SizeValues {
 public:
  /// Offers the dimensions of a value to later formulas.
  void add_dims(Value value, const std::vector<Series>& dims);
  /// Of shape [1], and of type int64 or double. Nothing if no formula gives the series.
  Value find(const Series& series);

 private:
  void add(const Series& series, Value size);
  Value emit(const Formula& formula, at::ScalarType type) const;

  std::vector<Series> series_;
  Values sizes_;
  std::map<Series, Value> known_;
};

}  // namespace fulgur::detail::onnx
