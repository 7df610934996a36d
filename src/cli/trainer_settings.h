#pragma once

#include "cli/setting.h"
#include "fulgur/trainer/options.h"

namespace fulgur::detail {

/// One setting for each field of the options, in the order of the help.
Settings trainer_settings(TrainerOptions& options);

}  // namespace fulgur::detail
