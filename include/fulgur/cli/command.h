#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <vector>

#include "fulgur/core/error.h"
#include "fulgur/core/stage.h"
#include "fulgur/trainer/trainer.h"

namespace fulgur {

namespace detail {
struct Invocation;
}

/// Throw it for a mistake in the command line: the program prints it and ends with status 2.
class UsageError final : public Error {
 public:
  using Error::Error;
};

/// What the command line asks for.
class Command final {
 public:
  explicit Command(detail::Invocation& invocation) : invocation_(invocation) {}
  Command(const Command&) = delete;
  Command& operator=(const Command&) = delete;

  /// The subcommand.
  Stage stage() const;
  /// What seed_everything has been called with: `--seed`, or the checkpoint's, or the default.
  uint64_t seed() const;
  /// The file that `run` will restore, to rebuild the module from; empty for a fresh `fit`.
  /// Without `--ckpt_path` the other subcommands take "best", and this throws if there is none.
  std::filesystem::path checkpoint() const;
  /// The Trainer with the options asked for, to add callbacks and loggers to.
  Trainer& trainer() const;

  /// Runs the subcommand, once. After `predict`, rank 0 alone calls `on_predictions`, with one
  /// output for each batch of all ranks.
  void run(Module& module, DataModule& data,
           const std::function<void(const std::vector<Output>&)>& on_predictions = {});

 private:
  detail::Invocation& invocation_;
};

}  // namespace fulgur
