#include "kernels/sample_pipeline.h"

#include "kernels/completion.h"

namespace fulgur::detail::kernels {

namespace {

class SamplePipeline final : public Kernel {
 public:
  SamplePipeline(std::shared_ptr<const TileSource> source, const Producer::Shape& shape,
                 int pointers, std::shared_ptr<const SampleConsumer> consumer)
      : source_(std::move(source)),
        shape_(shape),
        first_(pointers),
        consumer_(std::move(consumer)) {}

  bool run(void* const* addresses, const double* values) const override {
    const auto consume = [&](int64_t sample) { consumer_->consume(addresses + first_, sample); };
    const int64_t samples = consumer_->samples();
    Completion completion(samples, shape_.rows / samples, shape_.columns, consume);
    source_->produce(addresses, values, [&](const Tile& tile) {
      completion.add(tile.first_row, tile.rows, tile.columns);
    });
    return true;
  }

  bool uses(int pointer) const override { return pointer >= first_ || source_->uses(pointer); }

 private:
  std::shared_ptr<const TileSource> source_;
  Producer::Shape shape_;
  int first_;
  std::shared_ptr<const SampleConsumer> consumer_;
};

}  // namespace

KernelPtr make_sample_pipeline(std::shared_ptr<const TileSource> source,
                               const Producer::Shape& shape, int pointers,
                               std::shared_ptr<const SampleConsumer> consumer) {
  const int64_t samples = consumer->samples();
  if (shape.rows % samples != 0 || !Completion::pays(samples, shape.rows / samples * shape.columns))
    return nullptr;
  return std::make_shared<const SamplePipeline>(std::move(source), shape, pointers,
                                                std::move(consumer));
}

}  // namespace fulgur::detail::kernels
