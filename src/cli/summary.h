#pragma once

#include <filesystem>
#include <string>

#include "fulgur/metrics/metrics.h"
#include "fulgur/trainer/fit_result.h"

namespace fulgur::detail {

/// What a subcommand has to say at its end.
struct Summary {
  Metrics metrics{};
  Metrics at_best{};  ///< Of the best checkpoint, if a monitor has ranked them.
  std::string notes{};

  static Summary of(const FitResult& result);

  std::string text() const;
  /// One flat object on one line, with at_best under `best/`.
  std::string json() const;
};

}  // namespace fulgur::detail
