#include "verify/findings.h"

#include <algorithm>

namespace fulgur::detail {

bool wants(const VerifyOptions& options, Check check) {
  if (check == Check::causality && !options.time_dim) return false;
  if (check == Check::frozen_parameters && options.frozen.empty()) return false;
  return std::ranges::count(options.skip, check) == 0;
}

Findings undecided(std::initializer_list<Check> checks, const std::string& reason) {
  Findings findings;
  for (const Check check : checks) findings.push_back({check, Verdict::inconclusive, reason});
  return findings;
}

void append(Findings& findings, const Findings& more) {
  findings.insert(findings.end(), more.begin(), more.end());
}

Report report_of(Findings findings, const VerifyOptions& options) {
  std::erase_if(findings, [&](const Finding& finding) { return !wants(options, finding.check); });
  return Report(std::move(findings));
}

}  // namespace fulgur::detail
