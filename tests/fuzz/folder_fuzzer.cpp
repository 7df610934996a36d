// A libFuzzer target for what is read from a folder: a LoRA adapter, and shards by their index.
#include "folder_files.h"
#include "verify/sandbox/scratch_folder.h"

namespace {

/// The folder must be read whole, or else leave the model as it was.
void try_loading(const std::filesystem::path& folder, bool is_adapter) {
  torch::nn::Sequential model = folder_model();
  const torch::Tensor before = torch::nn::utils::parameters_to_vector(model->parameters());
  try {
    if (is_adapter) {
      fulgur::load_lora(model, folder);
    } else {
      fulgur::load_weights(model, folder);
    }
  } catch (const fulgur::Error&) {
    // The one exception that a bad file may cause.
    if (!torch::nn::utils::parameters_to_vector(model->parameters()).equal(before)) std::abort();
    return;
  }
  model->forward(torch::ones({2, 2}));
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  static const fulgur::detail::ScratchFolder folder;
  if (size == 0) return 0;
  fulgur::set_message_sink([](auto&&... /*message*/) {});
  if (!exists(folder.path())) write_folder(folder.path());

  const size_t index = static_cast<unsigned char>(data[0]) % folder_files.size();
  const std::string name = folder_files.at(index);
  const std::string valid = read_folder_file(folder.path(), index);
  std::ofstream(folder.path() / name, std::ios::binary) << std::string_view(data + 1, size - 1);
  try_loading(folder.path(), name.starts_with("adapter"));
  std::ofstream(folder.path() / name, std::ios::binary) << valid;
  return 0;
}
