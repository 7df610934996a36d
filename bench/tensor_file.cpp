#include "tensor_file.h"

#include <fstream>
#include <vector>

namespace bench {

torch::Tensor read_tensor(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  const auto read = [&](void* to, size_t bytes) {
    TORCH_CHECK(file.read(static_cast<char*>(to), bytes), "cannot read ", path);
  };
  int64_t header[2];
  read(header, sizeof(header));
  std::vector<int64_t> shape(header[1]);
  read(shape.data(), shape.size() * sizeof(int64_t));
  torch::Tensor tensor = torch::empty(shape, header[0] ? torch::kFloat : torch::kLong);
  read(tensor.data_ptr(), tensor.nbytes());
  return tensor;
}

void write_tensor(const std::filesystem::path& path, const torch::Tensor& tensor) {
  std::vector<int64_t> header{tensor.is_floating_point(), tensor.dim()};
  header.insert(header.end(), tensor.sizes().begin(), tensor.sizes().end());
  std::ofstream file(path, std::ios::binary);
  for (const torch::Tensor& part : {torch::tensor(header), tensor.contiguous()}) {
    file.write(static_cast<const char*>(part.const_data_ptr()), part.nbytes());
  }
  TORCH_CHECK(file.flush(), "cannot write ", path);
}

}  // namespace bench
