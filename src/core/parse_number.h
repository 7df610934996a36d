#pragma once

#include <charconv>
#include <optional>
#include <string_view>
#include <system_error>

namespace fulgur::detail {

/// Nothing unless all of the text is one number in the range of T.
template <class T>
std::optional<T> parse_number(std::string_view text) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  const bool is_whole = error == std::errc() && end == text.data() + text.size();
  return is_whole ? std::optional(value) : std::nullopt;
}

}  // namespace fulgur::detail
