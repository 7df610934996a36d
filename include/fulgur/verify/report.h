#pragma once

#include <string>
#include <utility>
#include <vector>

#include "fulgur/verify/options.h"

namespace fulgur {

/// `skipped` is for a check that was not asked for, or has nothing to look at.
enum class Verdict { skipped, passed, inconclusive, failed, warning };

class Report;

namespace detail {

struct Finding {
  Check check;
  Verdict verdict;
  std::string text{};  ///< What was seen and where; with Verdict::passed, a note.
  // The rest is for a warning or a failure.
  std::string cause{};
  std::string fix{};  ///< With code to paste.
  std::vector<std::string>
      subjects{};  ///< The layers or tensors, as VerifyOptions::ignore has them.
};

const std::vector<Finding>& findings_of(const Report& report);

}  // namespace detail

/// What the model checks found.
class Report {
 public:
  Report() = default;
  explicit Report(std::vector<detail::Finding> findings) : findings_(std::move(findings)) {}

  /// No check failed; neither a warning nor an inconclusive check is a failure.
  bool ok() const;
  bool has_warnings() const;
  bool failed(Check check) const { return verdict(check) == Verdict::failed; }
  Verdict verdict(Check check) const;
  /// The failures and warnings with their likely causes, then what stayed open, then what passed.
  std::string to_string() const;

 private:
  friend const std::vector<detail::Finding>& detail::findings_of(const Report& report);

  std::vector<detail::Finding> findings_;
};

}  // namespace fulgur
