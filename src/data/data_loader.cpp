#include "fulgur/data/data_loader.h"

#include <algorithm>

#include "core/random.h"
#include "data/dataset_source.h"
#include "data/stream_source.h"

namespace fulgur {

namespace {

/// That of this thread's latest fit or, if it has made none since seeding, of its first.
uint64_t latest_training_seed() {
  return detail::seed_of_fit(detail::loader_seed(),
                             std::max<int64_t>(detail::next_fit_index() - 1, 0));
}

}  // namespace

DataLoader::DataLoader(std::shared_ptr<Dataset> dataset, DataLoaderOptions options)
    : source_(std::make_shared<detail::DatasetSource>(std::move(dataset), std::move(options))) {}

DataLoader::DataLoader(std::shared_ptr<Stream> stream, DataLoaderOptions options)
    : source_(std::make_shared<detail::StreamSource>(std::move(stream), std::move(options))) {}

std::optional<int64_t> DataLoader::num_batches() const {
  return source_->num_batches({.seed = latest_training_seed()});
}

detail::BatchIterator DataLoader::epoch(int64_t epoch) const {
  auto pass = source_->open({.seed = latest_training_seed(), .epoch = epoch});
  // The deleter keeps the source alive, so that the loader may be a temporary.
  return detail::BatchIterator(
      {pass.release(), [source = source_](const detail::Pass* done) { delete done; }});
}

namespace detail {

const Source& source_of(const DataLoader& loader) { return *loader.source_; }

DataLoader loader_of(std::shared_ptr<const Source> source) { return DataLoader(std::move(source)); }

BatchIterator::BatchIterator(std::shared_ptr<Pass> pass)
    : pass_(std::move(pass)), current_(pass_->next()) {}

BatchIterator& BatchIterator::operator++() {
  current_ = pass_->next();
  return *this;
}

}  // namespace detail
}  // namespace fulgur
