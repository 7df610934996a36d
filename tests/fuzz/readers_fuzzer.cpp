// A libFuzzer target for the IDX, NumPy and image readers. Each is given every input, and so is the
// EXIF parser by itself, where the sanitizer sees the end of its data.
#include <fulgur/io.h>

#include "fulgur/core/error.h"
#include "fulgur/core/messages.h"
#include "io/decoders.h"
#include "memory_file.h"

namespace {

template <class Read>
void try_reader(const Read& read) try {
  // Cloning touches every element.
  for (const torch::Tensor& tensor : fulgur::Tree(read()).leaves()) tensor.clone();
} catch (const fulgur::Error&) {
  // The one exception that a bad file may cause.
  return;
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  fulgur::set_message_sink([](auto&&... /*message*/) {});
  const std::string path = memory_file({data, size});
  const int channels = 1 + static_cast<int>(size % 4);
  try_reader([&] { return fulgur::read_idx(path); });
  try_reader([&] { return fulgur::read_npy(path); });
  try_reader([&] { return fulgur::read_npz(path); });
  try_reader([&] { return fulgur::read_image(path, {.channels = channels, .max_pixels = 4096}); });
  const int orientation = fulgur::detail::exif_orientation({data, size});
  if (orientation < 1 || orientation > 8) std::abort();
  return 0;
}
