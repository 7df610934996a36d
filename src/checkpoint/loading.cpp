#include "fulgur/checkpoint/loading.h"

#include "checkpoint/checkpoint_file.h"

namespace fulgur {

LoadReport load_weights(torch::nn::Module& module, const std::filesystem::path& path,
                        LoadOptions options) {
  const detail::CheckpointFile file(path);
  const detail::StoredWeights stored = file.weights();
  LoadReport report = match_weights(module, stored, file.path(), options.strict);
  copy_weights(module, stored);
  return report;
}

State read_hyperparameters(const std::filesystem::path& path) {
  return detail::CheckpointFile(path).read("hparams");
}

}  // namespace fulgur
