#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "fulgur/core/options.h"
#include "fulgur/data/dataset.h"
#include "fulgur/data/split.h"

namespace fulgur {

/// Makes a new image of one that is [channels, height, width], and leaves that one as it is.
/// Workers call it concurrently, and it draws only from the Sample.
using Transform = std::function<torch::Tensor(const torch::Tensor& image, Sample& sample)>;

namespace transforms {

struct RandomCropOptions {
  FULGUR_OPTIONS;
  int64_t padding = 0;  ///< Zeros added on each side first.
};

/// Scales the shorter side to `size` and the other in proportion; bilinear, with antialiasing.
Transform resize(int64_t size);
/// Scales to exactly this size.
Transform resize(int64_t height, int64_t width);

/// Cuts a square from the middle; an image that is too small is padded with zeros.
Transform center_crop(int64_t size);
Transform center_crop(int64_t height, int64_t width);

/// Cuts a square from a random place; an image that is too small is padded with zeros.
Transform random_crop(int64_t size, RandomCropOptions options = {});
Transform random_crop(int64_t height, int64_t width, RandomCropOptions options = {});

/// Swaps left and right, with the given probability.
Transform random_horizontal_flip(double probability = 0.5);
/// Swaps top and bottom, with the given probability.
Transform random_vertical_flip(double probability = 0.5);

/// Scales bytes to floats from 0 to 1, then takes `(x - mean) / deviation`, with one value of each
/// for all channels or one per channel.
Transform normalize(const std::vector<double>& mean = {0},
                    const std::vector<double>& deviation = {1});

}  // namespace transforms

/// Another dataset, with transforms applied in order to the first tensor of each sample.
class Transformed final : public Dataset {
 public:
  /// Takes a temporary or a shared_ptr.
  Transformed(detail::SharedDataset dataset, std::vector<Transform> transforms);

  int64_t size() const override { return dataset_->size(); }
  Tree get(int64_t index, Sample& sample) const override;

 private:
  std::shared_ptr<const Dataset> dataset_;
  std::vector<Transform> transforms_;
};

}  // namespace fulgur
