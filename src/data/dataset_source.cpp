#include "data/dataset_source.h"

#include <algorithm>
#include <numeric>

#include "core/fail.h"
#include "core/random.h"
#include "data/fetch.h"
#include "data/prefetcher.h"
#include "fulgur/data/tensor_dataset.h"

namespace fulgur::detail {

namespace {

/// No sample has this key, so the order is unrelated to every sample's own draws.
constexpr uint64_t order_key = ~uint64_t{0};

int64_t count_batches(int64_t num_samples, const DataLoaderOptions& options, const PassPlan& plan) {
  const int64_t left = std::max<int64_t>(num_samples - plan.samples_done, 0);
  const bool has_short_batch = !options.drop_last && left % options.batch_size != 0;
  const int64_t all = plan.batches_done + (left / options.batch_size) + (has_short_batch ? 1 : 0);
  return plan.limit.apply(all).value_or(all);
}

class DatasetPass final : public Pass {
 public:
  DatasetPass(const DatasetSource& source, const PassPlan& plan)
      : source_(source),
        plan_(plan),
        order_(source.order(plan)),
        num_batches_(count_batches(std::ssize(order_), source.options(), plan)) {
    if (const DataLoaderOptions& options = source.options(); options.num_workers > 0) {
      prefetcher_.emplace([this](int64_t number) { return fetch(number); }, options.num_workers,
                          int64_t{options.num_workers} * options.prefetch_factor);
    }
  }

  std::optional<SizedBatch> next() override {
    return prefetcher_ ? prefetcher_->next() : fetch(fetched_++);
  }

  std::optional<int64_t> num_batches() const override { return num_batches_; }

 private:
  std::optional<SizedBatch> fetch(int64_t number) const {
    const int64_t batches_left = num_batches_ - plan_.batches_done - number;
    if (batches_left <= 0) return std::nullopt;
    const int64_t batch_size = source_.options().batch_size;
    const int64_t first = plan_.samples_done + (number * batch_size);
    const int64_t size = std::min(batch_size, std::ssize(order_) - first);

    // A sampler may draw one sample twice, and each draw deserves its own augmentation.
    std::vector<int64_t> positions(source_.options().sampler ? size : 0);
    std::iota(positions.begin(), positions.end(), first);
    return SizedBatch{
        .batch = source_.fetch(plan_, std::span(order_).subspan(first, size), positions),
        .size = size,
        .last = batches_left == 1};
  }

  const DatasetSource& source_;
  PassPlan plan_;
  std::vector<int64_t> order_;
  int64_t num_batches_;
  int64_t fetched_ = 0;
  std::optional<Prefetcher> prefetcher_;
};

}  // namespace

DatasetSource::DatasetSource(std::shared_ptr<const Dataset> dataset, DataLoaderOptions options)
    : Source(std::move(options)), dataset_(std::move(dataset)) {
  if (!dataset_) fail("DataLoader: the dataset is a null pointer");
  if (this->options().sampler && this->options().shuffle) {
    fail("DataLoader: a sampler decides the order, so it cannot go with shuffle; drop one");
  }
}

std::unique_ptr<Pass> DatasetSource::open(const PassPlan& plan) const {
  return std::make_unique<DatasetPass>(*this, plan);
}

std::optional<int64_t> DatasetSource::num_batches(const PassPlan& plan) const {
  return count_batches(options().sampler ? std::ssize(order(plan)) : dataset_->size(), options(),
                       plan);
}

std::vector<int64_t> DatasetSource::order(const PassPlan& plan) const {
  const int64_t size = dataset_->size();
  require_at_least("DataLoader", "the dataset's size", size, 0);
  const uint64_t seed = derive_seed(plan.pass_seed(), order_key);

  if (options().sampler) {
    Sample random(seed, plan.repeat_first_epoch ? 0 : plan.epoch);
    std::vector<int64_t> indices = options().sampler->indices(size, random);
    for (const int64_t index : indices) {
      if (index < 0 || index >= size) {
        fail("DataLoader: the sampler chose index {}, but the dataset has {} samples", index, size);
      }
    }
    return indices;
  }

  std::vector<int64_t> indices(size);
  std::iota(indices.begin(), indices.end(), 0);
  if (options().shuffle && !plan.repeat_first_epoch) {
    PortableRandom random(seed);
    for (int64_t left = size; left > 1; --left) {
      std::swap(indices[left - 1], indices[random.below(left)]);
    }
  }
  return indices;
}

Batch DatasetSource::fetch(const PassPlan& plan, std::span<const int64_t> indices,
                           std::span<const int64_t> keys) const {
  const BatchRequest request(indices, plan.pass_seed(), plan.repeat_first_epoch ? 0 : plan.epoch,
                             keys);
  return options().collate ? get_and_collate(*dataset_, request, options().collate)
                           : dataset_->get_batch(request);
}

std::string DatasetSource::explain_emptiness() const {
  const int64_t size = dataset_->size();
  if (size == 0) return "its dataset has no samples";
  if (options().sampler) return "its sampler chose too few samples for a batch";
  return fmt::format(
      "its {} samples do not fill a batch of {}; lower batch_size or turn drop_last off", size,
      options().batch_size);
}

bool DatasetSource::is_empty_for_good() const {
  return dynamic_cast<const TensorDataset*>(dataset_.get()) && !options().sampler &&
         num_batches({}) == 0;
}

State DatasetSource::describe() const {
  State facts = Source::describe();
  facts.set("the dataset's length", dataset_->size());
  return facts;
}

}  // namespace fulgur::detail
