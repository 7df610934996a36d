#pragma once

#include <functional>
#include <span>

#include "fulgur/verify/report.h"
#include "hooks/run.h"

namespace fulgur::detail {

/// The batch that the checks work on.
struct TrialBatch {
  Batch batch;
  int64_t size = 0;  ///< Its samples; 0 if nobody has said.
  /// Collates the epoch's samples at these positions anew; the batch has the first `size` of them.
  std::function<Batch(std::span<const int64_t>)> collate{};
  int64_t epoch_size = 0;  ///< The positions that `collate` knows.
};

/// Throws for options that do not fit the module.
void check_verify_options(const VerifyOptions& options, const torch::nn::Module& module);

/// Checks the module of a run that has its optimizers, and leaves both as they were.
Report run_checks(Run& real, const TrialBatch& trial, const VerifyOptions& options);

}  // namespace fulgur::detail
