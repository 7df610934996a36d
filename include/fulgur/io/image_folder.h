#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "fulgur/core/options.h"
#include "fulgur/data/dataset.h"
#include "fulgur/io/image.h"
#include "fulgur/io/transforms.h"

namespace fulgur {

struct ImageFolderOptions {
  FULGUR_OPTIONS;
  /// The class names in label order; by default, the folders' names, sorted.
  std::vector<std::string> classes{};
  ImageOptions image{};
  bool labeled = true;  ///< False: every image at or below the path, and samples are `[image]`.
  /// Decodes every file at construction, and leaves out those that fail, with a warning.
  bool skip_unreadable = false;
  std::vector<Transform> transforms{};
};

/// PNG and JPEG files in a folder for each class. A sample is `[image, label]`, read on demand.
class ImageFolder final : public Dataset {
 public:
  explicit ImageFolder(const std::filesystem::path& root, ImageFolderOptions options = {});

  /// The name of each label.
  const std::vector<std::string>& classes() const { return options_.classes; }
  /// The file of each sample.
  const std::vector<std::filesystem::path>& files() const { return files_; }
  /// The label of each sample, as Long[size].
  torch::Tensor labels() const;
  /// Decodes every file, and throws one Error that lists all those that cannot be read.
  void check_files() const;

  int64_t size() const override { return std::ssize(files_); }
  Tree get(int64_t index, Sample& sample) const override;
  Batch get_batch(const BatchRequest& request) const override;

 private:
  void find_classes(const std::filesystem::path& root);

  ImageFolderOptions options_;
  std::vector<std::filesystem::path> files_;
  std::vector<int64_t> labels_;
};

}  // namespace fulgur
