// Serves the model of examples/onnx_export with ONNX Runtime alone, without LibTorch or Fulgur:
// ./run example onnx_serve digits.onnx < examples/onnx_serve/drawings.txt
#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <array>
#include <format>
#include <iostream>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

constexpr int64_t side = 8, classes = 10;

/// Each drawing is 8 rows of 8 characters: "." for paper, "+" for light ink and "#" for dark ink.
std::vector<float> read_drawings(std::istream& in) {
  const std::string shades = ".+#";
  std::vector<float> pixels;
  for (std::string row; in >> row;) {
    if (row.size() != side || row.find_first_not_of(shades) != std::string::npos) {
      throw std::runtime_error(
          std::format("\"{}\" is not a row of 8 characters out of {}", row, shades));
    }
    for (const char shade : row) pixels.push_back(static_cast<float>(shades.find(shade)) / 2);
  }
  if (pixels.empty() || pixels.size() % (side * side) != 0) {
    throw std::runtime_error("each drawing on the standard input needs 8 rows");
  }
  return pixels;
}

void serve(const char* model) {
  const Ort::Env environment;
  Ort::Session session(environment, model, Ort::SessionOptions());

  // All drawings go in as one batch, whatever the size of the exported example was.
  std::vector<float> pixels = read_drawings(std::cin);
  const std::array<int64_t, 4> shape{std::ssize(pixels) / (side * side), 1, side, side};
  const Ort::Value images =
      Ort::Value::CreateTensor(Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeCPU),
                               pixels.data(), pixels.size(), shape.data(), shape.size());
  const char *input = "images", *output = "probabilities";
  const std::vector<Ort::Value> results = session.Run({}, &input, &images, 1, &output, 1);

  for (int64_t i = 0; i < shape[0]; ++i) {
    const std::span row(results[0].GetTensorData<float>() + i * classes, classes);
    const auto best = std::ranges::max_element(row);
    std::cout << std::format("{} with probability {:.2f}\n", best - row.begin(), *best);
  }
}

int main(int argc, char** argv) {
  try {
    if (argc != 2) throw std::runtime_error("usage: onnx_serve MODEL < DRAWINGS");
    serve(argv[1]);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
