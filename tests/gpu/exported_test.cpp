#include "exported/fixtures.h"
#include "fulgur/fulgur.h"

namespace {

using namespace fulgur;
using namespace support;

TEST(AnImportedModel, TrainsOnTheRunsDeviceAsOnTheCpu) {
  for (const std::string name : {"cnn", "transformer"}) {
    const auto train = [&](Accelerator accelerator) {
      seed_everything(1);
      ImportedClassifier model(name);
      // Each device would drop other elements.
      for (const auto& child : model.net->children()) child->eval();
      Trainer(quiet({.accelerator = accelerator, .max_epochs = 2}))
          .fit(model, classifier_data(name), classifier_data(name, 8, 1));
      EXPECT_EQ(model.parameters().front().is_cuda(), accelerator == Accelerator::cuda);
      return weights_of(model).cpu();
    };
    const torch::Tensor on_gpu = train(Accelerator::cuda);
    EXPECT_LT(distance(on_gpu, train(Accelerator::cpu)), 2e-5) << name;
    EXPECT_GT(distance(on_gpu, weights_of(*imported(name))), 0.01) << name;
  }
}

}  // namespace
