#pragma once

#include <span>
#include <vector>

#include "data/source.h"

namespace fulgur::detail {

class DatasetSource final : public Source {
 public:
  DatasetSource(std::shared_ptr<const Dataset> dataset, DataLoaderOptions options);

  std::unique_ptr<Pass> open(const PassPlan& plan) const override;
  std::optional<int64_t> num_batches(const PassPlan& plan) const override;
  std::string explain_emptiness() const override;
  bool is_empty_for_good() const override;
  State describe() const override;

  /// The dataset indices of the whole epoch.
  std::vector<int64_t> order(const PassPlan& plan) const;
  /// One batch, made as a pass makes it. `keys` are as in BatchRequest.
  Batch fetch(const PassPlan& plan, std::span<const int64_t> indices,
              std::span<const int64_t> keys = {}) const;

 private:
  std::shared_ptr<const Dataset> dataset_;
};

}  // namespace fulgur::detail
