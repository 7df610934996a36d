#include "support/support.h"

#include <cstdlib>
#include <fstream>
#include <sstream>

namespace support {

fulgur::TrainerOptions quiet(fulgur::TrainerOptions options) {
  options.enable_checkpointing = false;
  options.enable_logging = false;
  options.enable_model_summary = false;
  options.enable_progress_bar = false;
  options.verify = fulgur::Verify::off;
  return options;
}

std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const fulgur::Error& error) {
    return error.what();
  }
  ADD_FAILURE() << "no fulgur::Error was thrown";
  return "";
}

TempDir::TempDir() {
  std::string pattern = (std::filesystem::temp_directory_path() / "fulgur-XXXXXX").string();
  if (mkdtemp(pattern.data()) == nullptr) throw std::runtime_error("cannot create " + pattern);
  path_ = pattern;
}

TempDir::~TempDir() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

Messages::Messages()
    : before_(fulgur::set_message_sink([this](fulgur::Severity severity, std::string_view text) {
        text_.append(text).push_back('\n');
        if (severity == fulgur::Severity::warning) warnings_.append(text).push_back('\n');
      })) {}

Messages::~Messages() { fulgur::set_message_sink(before_); }

std::string read_file(const std::filesystem::path& path) {
  const std::ifstream file(path, std::ios::binary);
  EXPECT_TRUE(file.is_open()) << path;
  std::ostringstream bytes;
  bytes << file.rdbuf();
  return bytes.str();
}

void write_file(const std::filesystem::path& path, const std::string& bytes) {
  std::ofstream(path, std::ios::binary) << bytes;
}

torch::Tensor weights_of(const torch::nn::Module& module) {
  std::vector<torch::Tensor> parts;
  for (const auto& tensors : {module.parameters(), module.buffers()}) {
    for (const auto& tensor : tensors)
      parts.push_back(tensor.detach().flatten().to(torch::kDouble));
  }
  return torch::cat(parts);
}

double distance(const torch::Tensor& a, const torch::Tensor& b) {
  return (a - b).abs().max().item<double>();
}

std::vector<double> values_of(const torch::Tensor& tensor) {
  const torch::Tensor flat = tensor.cpu().detach().to(torch::kDouble).flatten().contiguous();
  return {flat.const_data_ptr<double>(), flat.const_data_ptr<double>() + flat.numel()};
}

}  // namespace support
