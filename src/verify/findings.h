#pragma once

#include <initializer_list>
#include <string>
#include <vector>

#include "fulgur/verify/report.h"

namespace fulgur::detail {

using Findings = std::vector<Finding>;

/// Whether the options ask for the check.
bool wants(const VerifyOptions& options, Check check);

/// The same reason for each of the checks.
Findings undecided(std::initializer_list<Check> checks, const std::string& reason);

void append(Findings& findings, const Findings& more);

/// Of the checks that the options ask for.
Report report_of(Findings findings, const VerifyOptions& options);

}  // namespace fulgur::detail
