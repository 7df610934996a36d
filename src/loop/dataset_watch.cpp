#include "loop/dataset_watch.h"

#include <algorithm>

#include "core/random.h"
#include "data/dataset_source.h"

namespace fulgur::detail {

namespace {

int64_t dataset_length(const Source& source) {
  int64_t length = 0;
  for (const DatasetSource* dataset : source.datasets()) length += dataset->size();
  return length;
}

int64_t dataset_mark(const Source& source) {
  int64_t mark = dataset_length(source);
  for (const DatasetSource* dataset : source.datasets()) {
    if (dataset->size() <= 0 || !dataset->only_gathers()) continue;
    const Batch samples = dataset->fetch({}, spread_indices(dataset->size()));
    mark = static_cast<int64_t>(derive_seed(mark, checksum_of(samples).value_or(0)));
  }
  return mark;
}

}  // namespace

void DatasetWatch::begin(const Source& source) { mark_ = dataset_mark(source); }

void DatasetWatch::before_refill(const Source& source) {
  changed_ = changed_ || dataset_mark(source) != mark_;
  length_before_refill_ = dataset_length(source);
}

void DatasetWatch::after_refill(const Source& source) {
  mark_ = dataset_mark(source);
  ++refills_;
  if (dataset_length(source) > length_before_refill_) ++refills_that_added_;
}

std::optional<int64_t> DatasetWatch::save(const Source& source) const {
  // A first refill makes any empty dataset longer, so it says nothing.
  const bool accumulates = refills_ > 1 && refills_that_added_ == refills_;
  const int64_t now = dataset_mark(source);
  return changed_ || accumulates || now != mark_ ? std::optional(now) : std::nullopt;
}

bool DatasetWatch::resume(const Source& source, int64_t saved) {
  changed_ = true;
  return dataset_mark(source) == saved;
}

}  // namespace fulgur::detail
