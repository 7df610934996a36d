// A libFuzzer target for files of torch.save and plain safetensors files. The seeds' zip checksums
// are zeros, which stand for none, so that mutations reach the pickle.
#include <fulgur/fulgur.h>
#include <sys/mman.h>
#include <unistd.h>

#include "checkpoint/weights_file.h"

namespace {

bool is_small(const std::vector<int64_t>& shape) {
  double elements = 1;
  for (const int64_t length : shape) elements *= static_cast<double>(std::max<int64_t>(length, 1));
  return elements <= 1e5;
}

void read_every_tensor(const std::string& path) {
  const fulgur::detail::WeightsFile file(path);
  file.hyperparameters();
  const fulgur::detail::StateDict found = file.state_dict("");
  file.guarded([&] {
    for (const auto& entry : found.weights) {
      if (is_small(entry.second.shape)) read_weight(entry.second);
    }
  });
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  static const int memory = memfd_create("weights", 0);
  static const std::string path = "/proc/self/fd/" + std::to_string(memory);
  static torch::nn::Sequential model(torch::nn::Linear(2, 3));
  if (ftruncate(memory, 0) != 0 || std::cmp_not_equal(pwrite(memory, data, size, 0), size))
    std::abort();
  try {
    read_every_tensor(path);
    fulgur::load_weights(model, path);
  } catch (const fulgur::Error&) {
    // The one exception that a bad file may cause.
    return 0;
  }
  return 0;
}
