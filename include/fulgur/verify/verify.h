#pragma once

#include <functional>

#include "fulgur/hooks/module.h"
#include "fulgur/verify/options.h"
#include "fulgur/verify/report.h"

namespace fulgur {

/// Every check, through the module's own training_step and optimizers.
Report verify(Module& module, const Batch& batch, VerifyOptions options = {});

/// The checks that need no loss, for any LibTorch module and with no Trainer.
Report verify(torch::nn::Module& module, std::function<Tree(const Tree&)> forward,
              const Tree& inputs, VerifyOptions options = {});

}  // namespace fulgur
