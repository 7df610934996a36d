#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "fulgur/core/options.h"
#include "fulgur/data/collate.h"

namespace fulgur {

/// A tensor is named by its key or position in the sample, such as "labels", "1" or "source.ids".
struct PadCollateOptions {
  FULGUR_OPTIONS;
  std::vector<std::string> except{};  ///< Tensors that are not sequences, and are only stacked.
  bool left = false;                  ///< Pads before the values, as generation needs.
  /// Adds a bool tensor that is false where the first sequence was padded: under "mask" in a
  /// dictionary, and otherwise as the last entry of a list.
  bool mask = false;
  int64_t multiple_of = 1;                 ///< Rounds the padded length up.
  double value = 0;                        ///< What to pad with.
  std::map<std::string, double> values{};  ///< Other values for some tensors: {{"labels", -100}}.
};

/// As default_collate, but first pads each tensor along its first axis to the longest in the batch.
Collate pad_collate(PadCollateOptions options = {});

}  // namespace fulgur
