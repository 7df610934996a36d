// Writes small checkpoints of both formats with every kind of value, for the fuzzer to start from.
#include <fulgur/fulgur.h>

namespace {

struct Assorted final : fulgur::Module {
  Assorted() {
    const torch::Tensor grid = torch::eye(2);
    register_parameter("weight", grid.clone());
    register_buffer("sparse", grid.to_sparse());
    save_hyperparameters(
        {{"real", NAN},
         {"text", "100%"},
         {"tree", fulgur::dict({{"numbers", fulgur::list({1, 2.5F, true, fulgur::Tree()})},
                                {"ordered", grid.t()},
                                {"csr", grid.to_sparse_csr()},
                                {"complex", torch::complex(grid, grid)}})}});
  }
};

}  // namespace

int main(int /*argc*/, char** argv) {
  Assorted model;
  fulgur::Trainer().save_checkpoint(model, std::filesystem::path(argv[1]) / "assorted.ckpt");
  model.register_parameter("frozen", torch::ones({2, 3}), /*requires_grad=*/false);
  fulgur::Trainer({.save_trainable_only = true})
      .save_checkpoint(model, std::filesystem::path(argv[1]) / "trainable_only.ckpt");
}
