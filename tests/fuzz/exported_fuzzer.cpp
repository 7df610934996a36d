// A libFuzzer target for archives of torch.export.save. Flipped bytes would seldom get past the
// checksums and the JSON parser, and fuzz_weights covers the zip reader, so an input is the number
// of a fixture followed by edits to its JSON. It runs in the root of the checkout.
#include <torch/types.h>

#include "exported/archives.h"
#include "fulgur/core/error.h"
#include "fulgur/core/messages.h"
#include "fulgur/exported/exported_module.h"
#include "memory_file.h"

namespace {

constexpr size_t most_edits = 8;

struct Fixture {
  archives::Contents contents;
  /// For those without weights, which are run too. Meta tensors let no size exhaust the memory.
  fulgur::Tree arguments{};
};

std::vector<Fixture> read_fixtures() {
  const auto read = [](const std::string& name) {
    return archives::Contents("tests/exported/fixtures/" + name + ".pt2");
  };
  const auto meta = [](at::IntArrayRef sizes) { return torch::empty(sizes, torch::kMeta); };
  return {{read("sizes"), fulgur::list({meta({8}), fulgur::dict({{"half", meta({4})}}), 3})},
          {read("branching"), meta({6, 5})},
          {read("values_decomposed")},
          {read("noisy")},
          {read("noisy_decomposed")},
          {read("cnn")},
          {read("cnn_decomposed")},
          {read("transformer")}};
}

bool runs(fulgur::ExportedModule& module, const fulgur::Tree& arguments) {
  try {
    module->call(arguments);
    return true;
  } catch (const c10::Error&) {
    return false;
  }
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const std::vector<Fixture> fixtures = read_fixtures();
  static const auto silenced = fulgur::set_message_sink([](fulgur::Severity, std::string_view) {});
  if (size == 0 || size > 1 + most_edits * archives::edit_bytes) return -1;
  auto [contents, arguments] = fixtures[data[0] % fixtures.size()];
  for (std::span edits(data + 1, size - 1); edits.size() >= archives::edit_bytes;
       edits = edits.subspan(archives::edit_bytes)) {
    archives::edit(contents.documents, edits.first<archives::edit_bytes>());
  }
  try {
    fulgur::ExportedModule module = fulgur::load_exported(memory_file(contents.zipped()));
    if (!arguments.empty() && runs(module, arguments)) {
      module->eval();
      runs(module, arguments);
    }
  } catch (const fulgur::Error&) {
    // The one exception that loading a bad file may cause.
    return 0;
  }
  return 0;
}
