#pragma once

#include <nlohmann/json.hpp>

#include <functional>

#include "fulgur/cli.h"
#include "support/child.h"

/// Each test has a working directory of its own, with a file "slope" for the line program.
class Shell : public testing::Test {
 protected:
  using Arguments = std::vector<std::string>;
  using Main = std::function<int(int, const char* const*)>;

  Shell();
  ~Shell() override;

  /// Calls a main in this process, which saves loading LibTorch again.
  static support::Ended call(const Main& main, const Arguments& arguments,
                             const char* name = "line");
  /// The arguments are split at spaces.
  static support::Ended line(const std::string& arguments);
  static support::Ended line_process(const std::string& arguments);
  static support::Ended tool(const std::string& arguments);
  /// Expects success.
  static nlohmann::json json_from(const support::Ended& ended);
  /// Expects that status, and nothing on standard output.
  static std::string complaint(const support::Ended& ended, int status = 2);

  static std::filesystem::path run(int version);
  /// Of that run's last checkpoint.
  static std::vector<double> weights(int version, int width = 4);

  std::filesystem::path sources_ = std::filesystem::current_path();
  support::TempDir folder_;
};
