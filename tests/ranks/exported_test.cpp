#include "exported/fixtures.h"
#include "ranks/ranks.h"

namespace {

using namespace fulgur;
using namespace support;

TEST(Ranks, TrainAnImportedModelAsOneProcess) {
  const auto train = [](bool together) {
    seed_everything(1);
    ImportedClassifier model("transformer");
    // Each rank would drop other elements.
    for (const auto& child : model.net->children()) child->eval();
    const TrainerOptions options{.max_epochs = 2, .verify = Verify::off};
    Trainer(together ? on_ranks(options) : quiet(options))
        .fit(model, classifier_data("transformer", together ? 4 : 4 * ranks()));
    return weights_of(model);
  };
  const torch::Tensor together = train(true);
  EXPECT_LT(distance(together, train(false)), 2e-5);
  EXPECT_GT(distance(together, weights_of(*imported("transformer"))), 0.01);
}

}  // namespace
