#include "data/stream_source.h"

#include "core/fail.h"
#include "core/random.h"
#include "data/fetch.h"
#include "data/prefetcher.h"

namespace fulgur::detail {

namespace {

class StreamPass final : public Pass {
 public:
  StreamPass(const StreamSource& source, const PassPlan& plan)
      : stream_(source.stream()),
        options_(source.options()),
        plan_(plan),
        most_batches_(source.num_batches(plan)),
        batches_read_(plan.batches_done) {
    if (plan.batches_done == 0) stream_.begin_epoch(plan.epoch);
    if (options_.num_workers > 0) {
      prefetcher_.emplace([this](int64_t /*number*/) { return read(); }, 1,
                          options_.prefetch_factor);
    }
  }

  std::optional<SizedBatch> next() override { return prefetcher_ ? prefetcher_->next() : read(); }

  std::optional<int64_t> num_batches() const override { return most_batches_; }

 private:
  bool at_limit() const { return most_batches_ && batches_read_ >= *most_batches_; }

  std::optional<SizedBatch> read() {
    if (ended_ || at_limit()) return std::nullopt;
    Sample sample(derive_seed(plan_.pass_seed(), batches_read_), plan_.epoch);
    SizedBatch drawn =
        options_.collate ? read_and_collate(stream_, options_.batch_size, sample, options_.collate)
                         : stream_.next_batch(options_.batch_size, sample);
    if (!drawn.batch.empty() && drawn.size < 1) {
      fail("Stream: next_batch gave {} with size {}; set size to the number of samples in it",
           drawn.batch.to_string(), drawn.size);
    }
    if (drawn.batch.empty() || (options_.drop_last && drawn.size < options_.batch_size)) {
      ended_ = true;
      return std::nullopt;
    }
    ++batches_read_;
    ended_ = drawn.last = drawn.last || at_limit();
    return drawn;
  }

  Stream& stream_;
  const DataLoaderOptions& options_;
  PassPlan plan_;
  std::optional<int64_t> most_batches_;
  int64_t batches_read_;
  bool ended_ = false;
  std::optional<Prefetcher> prefetcher_;
};

}  // namespace

StreamSource::StreamSource(std::shared_ptr<Stream> stream, DataLoaderOptions options)
    : Source(std::move(options)), stream_(std::move(stream)) {
  if (!stream_) fail("DataLoader: the stream is a null pointer");
  if (this->options().shuffle || this->options().sampler) {
    fail("DataLoader: a stream has an order of its own, so it takes neither shuffle nor a sampler");
  }
  if (this->options().num_workers > 1) {
    fail("DataLoader: a stream is read in order, so num_workers must be 0 or 1, but is {}",
         this->options().num_workers);
  }
}

std::unique_ptr<Pass> StreamSource::open(const PassPlan& plan) const {
  return std::make_unique<StreamPass>(*this, plan);
}

std::optional<int64_t> StreamSource::num_batches(const PassPlan& plan) const {
  if (plan.repeat_first_epoch) {
    fail("Trainer: overfit_batches repeats batches, which a stream cannot; use a Dataset");
  }
  return plan.limit.apply(std::nullopt);
}

std::string StreamSource::explain_emptiness() const {
  return "its stream gave no batch; a finite stream must rewind in begin_epoch";
}

}  // namespace fulgur::detail
