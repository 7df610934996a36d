#pragma once

#include <initializer_list>

#include "fulgur/data/dataset.h"

namespace fulgur {

/// Tensors whose first axis is the sample. A batch is one gather from each.
class TensorDataset final : public Dataset {
 public:
  TensorDataset(std::initializer_list<torch::Tensor> columns);
  /// Batches have the structure of `columns`; a bare tensor is a list of one, as with braces.
  explicit TensorDataset(Tree columns);

  int64_t size() const override;
  Tree get(int64_t index, Sample& sample) const override;
  Batch get_batch(const BatchRequest& request) const override;

 private:
  Tree columns_;
  int64_t size_ = 0;
};

}  // namespace fulgur
