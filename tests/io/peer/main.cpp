// Usage: numpy_peer OUT FILE... Reads each .npy or .npz file, and has a PredictionWriter write it
// to OUT/NAME as one row. A file that is refused leaves its error in OUT/NAME/error.
#include <fulgur/fulgur.h>
#include <fulgur/io.h>

#include <fstream>

namespace {

struct Echo final : fulgur::Module {
  fulgur::Output predict_step(const fulgur::Batch& batch, fulgur::Step& /*step*/) override {
    return batch;
  }
};

void write_again(const std::filesystem::path& file, const std::filesystem::path& folder) {
  const fulgur::Tree arrays = file.extension() == ".npz"
                                  ? fulgur::read_npz(file)
                                  : fulgur::dict({{"array", fulgur::read_npy(file)}});
  const auto as_row = [](const torch::Tensor& array) { return array.unsqueeze(0); };
  Echo model;
  fulgur::Trainer trainer(
      {.enable_logging = false, .enable_model_summary = false, .enable_progress_bar = false});
  trainer.add_callback(fulgur::PredictionWriter({.dirpath = folder}));
  trainer.predict(model, fulgur::DataLoader(fulgur::TensorDataset(arrays.map(as_row))));
}

}  // namespace

int main(int argc, char** argv) {
  for (const std::filesystem::path file : std::span(argv, argc).subspan(2)) {
    const std::filesystem::path folder = argv[1] / file.filename();
    std::filesystem::create_directories(folder);
    try {
      write_again(file, folder);
    } catch (const fulgur::Error& error) {
      std::ofstream(folder / "error") << error.what();
    }
  }
}
