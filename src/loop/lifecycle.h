#pragma once

#include <functional>

#include "hooks/run.h"

namespace fulgur::detail {

/// Runs `prepare` and then `work` between the hooks that frame every run: setup, the loggers'
/// start, and their end and teardown. An exception is shown to on_exception, and then goes on.
void with_lifecycle(Run& run, const std::function<void()>& prepare,
                    const std::function<void()>& work);

/// Runs a clean-up while an exception is under way, which a second one must not replace.
void despite_failure(const std::function<void()>& clean_up);

}  // namespace fulgur::detail
