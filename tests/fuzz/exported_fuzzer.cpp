// A libFuzzer target for archives of torch.export.save. Flipped bytes would seldom get past the
// checksums and the JSON parser, and fuzz_weights covers the zip reader, so an input is the number
// of a fixture followed by edits to its JSON. It runs in the root of the checkout.
#include <torch/types.h>

#include "../exported/archives.h"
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

/// Without the types of intermediate values, which are most of a graph and are never read.
archives::Contents read_fixture(const std::string& name) {
  archives::Contents contents("tests/exported/fixtures/" + name + ".pt2");
  archives::Json& graph = contents.program()["graph_module"]["graph"];
  archives::Json kept = archives::Json::object();
  for (const archives::Json& input : graph["inputs"]) {
    if (!input.contains("as_tensor")) continue;
    const std::string tensor = input["as_tensor"]["name"];
    kept[tensor] = graph["tensor_values"][tensor];
  }
  graph["tensor_values"] = std::move(kept);
  return contents;
}

std::vector<Fixture> read_fixtures() {
  const auto meta = [](at::IntArrayRef sizes) { return torch::empty(sizes, torch::kMeta); };
  return {
      {read_fixture("sizes"), fulgur::list({meta({8}), fulgur::dict({{"half", meta({4})}}), 3})},
      {read_fixture("branching"), meta({6, 5})},
      {read_fixture("values_decomposed")},
      {read_fixture("noisy")},
      {read_fixture("noisy_decomposed")},
      {read_fixture("stateful")},
      {read_fixture("stateful_decomposed")},
      {read_fixture("siamese_strict")},
      {read_fixture("pitfalls")},
      {read_fixture("nested")},
      {read_fixture("cnn")},
      {read_fixture("cnn_decomposed")},
      {read_fixture("transformer")}};
}

bool runs(fulgur::ExportedModule& module, const fulgur::Tree& arguments) {
  try {
    module->call(arguments);
    return true;
  } catch (const c10::Error&) {
    return false;
  } catch (const std::runtime_error&) {
    // LibTorch's, for an argument that overflows its type.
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
