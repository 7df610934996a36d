#include "cli/shell.h"

#include <iterator>
#include <sstream>

#include "cli/program/line.h"

namespace fs = std::filesystem;
using support::Ended;

namespace {

std::vector<std::string> split_at_spaces(const std::string& text) {
  std::istringstream words(text);
  return {std::istream_iterator<std::string>(words), {}};
}

}  // namespace

Shell::Shell() {
  fs::current_path(folder_.path());
  support::write_file("slope", "2");
}

Shell::~Shell() { fs::current_path(sources_); }

Ended Shell::call(const Main& main, const Arguments& arguments, const char* name) {
  std::vector<const char*> argv{name};
  for (const std::string& word : arguments) argv.push_back(word.c_str());
  testing::internal::CaptureStdout();
  testing::internal::CaptureStderr();
  const int status = main(static_cast<int>(argv.size()), argv.data());
  return {.exit_code = status,
          .out = testing::internal::GetCapturedStdout(),
          .err = testing::internal::GetCapturedStderr()};
}

Ended Shell::line(const std::string& arguments) {
  return call(line_main, split_at_spaces(arguments));
}

Ended Shell::line_process(const std::string& arguments) {
  return support::Child("line", split_at_spaces(arguments)).wait();
}

Ended Shell::tool(const std::string& arguments) {
  return support::Child("../fulgur", split_at_spaces(arguments)).wait();
}

nlohmann::json Shell::json_from(const Ended& ended) {
  EXPECT_EQ(ended.exit_code, 0) << ended.err;
  return nlohmann::json::parse(ended.out);
}

std::string Shell::complaint(const Ended& ended, int status) {
  EXPECT_EQ(ended.exit_code, status) << ended.err;
  EXPECT_EQ(ended.out, "");
  return ended.err;
}

fs::path Shell::run(int version) { return "fulgur_logs/version_" + std::to_string(version); }

std::vector<double> Shell::weights(int version, int width) {
  torch::nn::Module holder;
  holder.register_module("net",
                         torch::nn::Sequential(torch::nn::Linear(1, width), torch::nn::Dropout(),
                                               torch::nn::Linear(width, 1)));
  fulgur::load_weights(holder, run(version) / "checkpoints/last.ckpt");
  return support::values_of(support::weights_of(holder));
}
