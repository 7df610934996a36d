#pragma once

#include <deque>
#include <optional>
#include <string>

#include "hooks/run.h"
#include "verify/borrowed_optimizer.h"
#include "verify/scratch_folder.h"
#include "verify/snapshot.h"

namespace fulgur::detail {

/// A run that nobody hears of, and of which nothing remains.
///
/// It borrows the real run's optimizers: a second call of configure_optimizers would leave a module
/// that keeps a pointer to its optimizer with the wrong one. An optimizer of the user's own type
/// may have members that cannot be put back, so Adam stands in for it.
class Sandbox {
 public:
  /// Why the module's steps cannot be called without a trace, if so.
  static std::optional<std::string> obstacle(Run& real);

  explicit Sandbox(Run& real);

  Run& run() { return run_; }
  Snapshot& snapshot() { return snapshot_; }
  /// Starts the optimizers afresh, with the rates that they had.
  void reset_optimizers();

 private:
  Snapshot snapshot_;
  ScratchFolder folder_;
  Run run_;
  std::deque<BorrowedOptimizer> borrowed_;
};

}  // namespace fulgur::detail
