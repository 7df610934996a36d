#pragma once

#include <string>
#include <vector>

#include "checkpoint/weights.h"

namespace fulgur::detail {

/// Which of a file's tensors would go where in a module, under given prefixes.
struct LoadPlan {
  LoadPlan(const NamedWeights& weights, const StoredWeights& in_file, const Prefixes& prefixes);

  StoredWeights renamed;              ///< The file's tensors, by the module's names.
  std::vector<std::string> matching;  ///< The names among them that fit.
  LoadReport report;
};

/// Takes what `options.ignore` names out of both, and returns the patterns that matched nothing.
std::vector<std::string> drop_ignored(NamedWeights& weights, StoredWeights& in_file,
                                      const LoadOptions& options);

/// The prefixes, with a few added if more weights match then.
Prefixes improve_prefixes(const NamedWeights& weights, const StoredWeights& in_file,
                          Prefixes prefixes);

/// Throws for anything that could go wrong in copying, and changes nothing.
void verify_plan(const LoadPlan& plan, const NamedWeights& weights);

}  // namespace fulgur::detail
