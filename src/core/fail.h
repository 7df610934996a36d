#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <string_view>
#include <utility>

#include "fulgur/core/error.h"
#include "fulgur/core/messages.h"

namespace fulgur::detail {

/// Throws an Error. The text gives the operation, the cause and, where there is one, the fix.
template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> text, Args&&... args) {
  throw Error(fmt::format(text, std::forward<Args>(args)...));
}

template <class... Args>
void warn(fmt::format_string<Args...> text, Args&&... args) {
  send_message(Severity::warning, fmt::format(text, std::forward<Args>(args)...));
}

template <class... Args>
void inform(fmt::format_string<Args...> text, Args&&... args) {
  send_message(Severity::info, fmt::format(text, std::forward<Args>(args)...));
}

/// Throws unless `value >= least`, which NaN never is.
template <class T, class U>
void require_at_least(std::string_view owner, std::string_view option, T value, U least) {
  if (!(value >= least)) {
    fail("{}: {} must be at least {}, but is {}", owner, option, least, value);
  }
}

}  // namespace fulgur::detail
