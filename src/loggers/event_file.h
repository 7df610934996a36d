#pragma once

#include <filesystem>
#include <string_view>

#include "core/files.h"
#include "fulgur/core/state.h"
#include "fulgur/metrics/metrics.h"
#include "loggers/protobuf.h"

namespace fulgur::detail {

/// A new TensorBoard event file in a folder. Each event is written at once.
class EventFile {
 public:
  explicit EventFile(const std::filesystem::path& folder);

  /// Makes TensorBoard drop what earlier files in the folder have from this step on.
  void start_session(int64_t step);
  void add_scalars(int64_t step, const Metrics& values);
  void add_hyperparameters(int64_t step, const State& hyperparameters);
  /// `pixels` are as for to_png.
  void add_image(int64_t step, std::string_view tag, const torch::Tensor& pixels);
  /// `values` are finite doubles, at least one.
  void add_histogram(int64_t step, std::string_view tag, const torch::Tensor& values);
  void add_text(int64_t step, std::string_view tag, std::string_view text);

 private:
  void add_value(int64_t step, std::string_view tag, Proto value);
  void write(int64_t step, Proto event);

  File file_;
};

}  // namespace fulgur::detail
