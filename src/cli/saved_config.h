#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "cli/invocation.h"
#include "fulgur/hooks/hooks.h"

namespace fulgur::detail {

constexpr std::string_view saved_config_name = "config.yaml";

/// What the run's config says of that; empty if it has none, or none that can be read.
std::string program_that_saved(const std::filesystem::path& run);

/// Keeps the settings with the run, so that --config makes the same run again.
class ConfigSaver final : public Callback {
 public:
  /// Notes the settings as they are now, before the program can change its variables.
  explicit ConfigSaver(const Invocation& invocation);

  /// For a folder that only the program's own callbacks or loggers have asked for.
  void save_if_absent(const std::filesystem::path& run) const;

  void on_fit_start(Context& context) override;
  void on_train_batch_start(BatchContext& batch) override;
  void on_validation_end(Context& context) override;
  void on_test_end(Context& context) override;

 private:
  std::string text_starting_from(const std::string& checkpoint) const;
  void save_evaluation(const Context& context);
  void save_resumed(const Context& context);

  const Invocation& invocation_;
  Settings settings_;
  std::string restored_;
  bool awaits_first_batch_ = false;
};

}  // namespace fulgur::detail
