// A libFuzzer target for the checkpoint reader. A random file would never get past the checksum, so
// each input is tried as it is and again with its length and checksum made right.
#include <crc32c/crc32c.h>
#include <fulgur/fulgur.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "checkpoint/checkpoint_file.h"

namespace {

void read_all_of(const std::string& bytes) {
  static const int memory = memfd_create("checkpoint", 0);
  static const std::string path = "/proc/self/fd/" + std::to_string(memory);
  if (ftruncate(memory, 0) != 0 ||
      pwrite(memory, bytes.data(), bytes.size(), 0) != std::ssize(bytes))
    std::abort();
  try {
    const fulgur::detail::CheckpointFile file(path);
    file.run_folder();
    file.base();
    for (const auto& [name, weight] : file.weights()) {
      if (weight.layout == at::kStrided) weight.copy_to(torch::empty(weight.shape, weight.type));
    }
    for (const char* section :
         {"hparams", "module", "callbacks", "data", "progress", "optimizers", "ranks"})
      file.read(section);
  } catch (const fulgur::Error&) {
    // The one exception that a bad file may cause.
    return;
  }
}

std::string repaired(std::string bytes) {
  const size_t digits = bytes.find("crc32c:") + 7;
  const size_t header_end = bytes.find("]}}");
  if (digits < 15 || digits + 8 > bytes.size() || header_end == std::string::npos || header_end < 8)
    return bytes;
  const uint64_t length = std::min(bytes.find_first_not_of(' ', header_end + 3), bytes.size()) - 8;
  std::memcpy(bytes.data(), &length, sizeof length);
  bytes.replace(digits, 8, "00000000");
  return bytes.replace(digits, 8, fmt::format("{:08x}", crc32c::Crc32c(bytes)));
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  const std::string bytes(data, size);
  read_all_of(bytes);
  read_all_of(repaired(bytes));
  return 0;
}
