#include "fashion_mnist.h"

#include <fulgur/io.h>

#include <format>
#include <stdexcept>

namespace {

torch::Tensor read_samples(const std::filesystem::path& path, torch::IntArrayRef sample_shape) {
  torch::Tensor samples = fulgur::read_idx(path);
  if (samples.dtype() != torch::kByte || samples.dim() == 0 ||
      samples.sizes().slice(1) != sample_shape) {
    const torch::IntArrayRef found = samples.sizes().slice(samples.dim() > 0 ? 1 : 0);
    throw std::runtime_error(c10::str(path.string(), " is the wrong file: its samples are ",
                                      samples.scalar_type(), found, ", not Byte", sample_shape));
  }
  return samples;
}

}  // namespace

void FashionMnist::setup(fulgur::Stage /*stage*/) {
  if (test_.labels.defined()) return;
  // The test files too, so that a bad one shows before training and not after it.
  train_ = read("train");
  test_ = read("t10k");
}

fulgur::DataLoader FashionMnist::train_dataloader() {
  return fulgur::DataLoader(train_.rows(0, validation_begin()),
                            {.batch_size = 64, .shuffle = true});
}

fulgur::Loaders FashionMnist::val_dataloader() {
  return fulgur::DataLoader(train_.rows(validation_begin(), train_.size()), {.batch_size = 128});
}

fulgur::Loaders FashionMnist::test_dataloader() {
  return fulgur::DataLoader(test_.rows(0, test_.size()), {.batch_size = 128});
}

fulgur::TensorDataset FashionMnist::Split::rows(int64_t begin, int64_t end) const {
  return {images.slice(0, begin, end), labels.slice(0, begin, end)};
}

std::filesystem::path FashionMnist::find(const std::string& name) const {
  for (const auto& path : {folder_ / name, folder_ / (name + ".gz")}) {
    if (std::filesystem::exists(path)) return path;
  }
  throw std::runtime_error(std::format(
      "{0} has no {1} or {1}.gz; install Debian's dataset-fashion-mnist, or name a folder with "
      "the four files",
      folder_.string(), name));
}

FashionMnist::Split FashionMnist::read(const std::string& prefix) const {
  const auto images_path = find(prefix + "-images-idx3-ubyte");
  const auto labels_path = find(prefix + "-labels-idx1-ubyte");
  Split split{.images = read_samples(images_path, {28, 28}).unsqueeze(1),
              .labels = read_samples(labels_path, {}).to(torch::kLong)};
  if (split.images.size(0) != split.size()) {
    throw std::runtime_error(std::format("{} has {} images, but {} has {} labels",
                                         images_path.string(), split.images.size(0),
                                         labels_path.string(), split.size()));
  }
  if (split.labels.gt(9).any().item<bool>()) {
    throw std::runtime_error(
        std::format("{} is the wrong file: it has labels above 9", labels_path.string()));
  }
  return split;
}
