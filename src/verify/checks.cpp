#include "verify/checks.h"

#include <algorithm>

#include "core/fail.h"
#include "core/text.h"
#include "optim/gradients.h"

namespace fulgur::detail {

void check_verify_options(const VerifyOptions& options, const torch::nn::Module& module) {
  const std::vector<std::string> names = module.named_parameters().keys();
  for (const std::string& prefix : options.frozen) {
    if (std::ranges::none_of(names, [&](const auto& name) { return name.starts_with(prefix); })) {
      fail("VerifyOptions::frozen: no parameter's name starts with \"{}\"; the names are: {}",
           prefix, join_names(names));
    }
  }
}

Report run_checks(Run& /*real*/, const TrialBatch& trial, const VerifyOptions& options) {
  if (std::ranges::count(options.skip, Check::finite) > 0) return {};
  for (const torch::Tensor& input : trial.batch.leaves()) {
    if (input.is_floating_point() && !is_finite(input)) {
      return Report({{Check::finite, Verdict::failed, "the batch holds a NaN or an infinity",
                      "missing values in the data"}});
    }
  }
  return Report({{Check::finite, Verdict::passed}});
}

}  // namespace fulgur::detail
