#pragma once

#include <fulgur/fulgur.h>

#include <filesystem>
#include <string>
#include <utility>

/// Fashion-MNIST, by Han Xiao, Kashif Rasul and Roland Vollgraf of Zalando (2017, MIT licence).
/// A batch is images, Byte[n, 1, 28, 28], and labels, Long[n]. The last twelfth of the training
/// set is kept for validation.
class FashionMnist final : public fulgur::DataModule {
 public:
  /// Where Debian's package dataset-fashion-mnist puts the files.
  static constexpr const char* debian_folder = "/usr/share/datasets/fashion-mnist";

  explicit FashionMnist(std::filesystem::path folder) : folder_(std::move(folder)) {}

  void setup(fulgur::Stage stage) override;
  fulgur::DataLoader train_dataloader() override;
  fulgur::Loaders val_dataloader() override;
  fulgur::Loaders test_dataloader() override;

 private:
  struct Split {
    torch::Tensor images, labels;
    fulgur::TensorDataset rows(int64_t begin, int64_t end) const;
    int64_t size() const { return labels.size(0); }
  };

  std::filesystem::path find(const std::string& name) const;
  Split read(const std::string& prefix) const;
  int64_t validation_begin() const { return train_.size() * 11 / 12; }

  std::filesystem::path folder_;
  Split train_, test_;
};
