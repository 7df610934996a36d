#pragma once

#include <string>
#include <utility>
#include <vector>

#include "fulgur/verify/options.h"

namespace fulgur {

/// `skipped` is for a check that was not asked for, or has nothing to look at.
enum class Verdict { skipped, passed, inconclusive, failed };

namespace detail {

struct Finding {
  Check check;
  Verdict verdict;
  std::string text{};   ///< What was seen and where; with Verdict::passed, a note.
  std::string cause{};  ///< For a failure, the likely cause.
};

}  // namespace detail

/// What the model checks found.
class Report {
 public:
  Report() = default;
  explicit Report(std::vector<detail::Finding> findings) : findings_(std::move(findings)) {}

  /// No check failed; an inconclusive check is not a failure.
  bool ok() const;
  bool failed(Check check) const { return verdict(check) == Verdict::failed; }
  Verdict verdict(Check check) const;
  /// The failures with their likely causes, then what stayed open, then the notes.
  std::string to_string() const;

 private:
  std::vector<detail::Finding> findings_;
};

}  // namespace fulgur
