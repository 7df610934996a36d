#include <gmock/gmock.h>
#include <torch/utils.h>

#include <cstdlib>

#include "fulgur/core/seed.h"

namespace {

class SeedEachTest final : public testing::EmptyTestEventListener {
  void OnTestStart(const testing::TestInfo& /*test*/) override { fulgur::seed_everything(0); }
};

}  // namespace

int main(int argc, char** argv) {
  // Test programs run side by side, and their tensors are too small for threads to help.
  torch::set_num_threads(1);
  setenv("RC_PARAMS", "seed=1 max_success=60", /*replace=*/0);
  testing::InitGoogleMock(&argc, argv);
  testing::UnitTest::GetInstance()->listeners().Append(new SeedEachTest);
  return RUN_ALL_TESTS();
}
