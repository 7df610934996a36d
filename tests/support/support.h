#pragma once

#include <gmock/gmock.h>

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "fulgur/fulgur.h"

namespace support {

/// The options with the bar, the summary and all files switched off.
fulgur::TrainerOptions quiet(fulgur::TrainerOptions options = {});

/// The text of the fulgur::Error that `action` throws; the test fails if there is none.
std::string error_of(const std::function<void()>& action);

/// Matches text that contains every one of the parts.
template <class... Parts>
auto Mentions(Parts... parts) {  // NOLINT(readability-identifier-naming): a matcher.
  return testing::AllOf(testing::HasSubstr(parts)...);
}

/// A new folder, removed with this object.
class TempDir {
 public:
  TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;
  ~TempDir();
  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

/// Collects what goes to the message sink while it lives.
class Messages {
 public:
  Messages();
  Messages(const Messages&) = delete;
  Messages& operator=(const Messages&) = delete;
  ~Messages();
  /// All messages, a line end after each.
  const std::string& text() const { return text_; }
  const std::string& warnings() const { return warnings_; }

 private:
  fulgur::MessageSink before_;
  std::string text_;
  std::string warnings_;
};

std::string read_file(const std::filesystem::path& path);
void write_file(const std::filesystem::path& path, const std::string& bytes);

/// All parameters and buffers, copied into one vector of doubles.
torch::Tensor weights_of(const torch::nn::Module& module);
/// The largest absolute difference.
double distance(const torch::Tensor& a, const torch::Tensor& b);
/// A tensor's elements, in order.
std::vector<double> values_of(const torch::Tensor& tensor);

}  // namespace support
