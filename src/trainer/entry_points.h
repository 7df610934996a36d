#pragma once

#include <vector>

#include "fulgur/hooks/data_module.h"
#include "fulgur/trainer/fit_result.h"
#include "trainer/session.h"

namespace fulgur::detail {

FitResult run_fit(Session& session, Module& module, DataModule& data, const RunOptions& options);

struct EvaluationResult {
  Metrics metrics;
  std::vector<Output> predictions;
};

EvaluationResult run_evaluation(Session& session, Stage stage, Module& module, DataModule& data,
                                const RunOptions& options);

}  // namespace fulgur::detail
