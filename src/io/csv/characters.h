#pragma once

#include <string>
#include <string_view>

namespace fulgur::detail::csv {

inline bool is_digit(char c) { return c >= '0' && c <= '9'; }
inline bool is_ascii(char c) { return static_cast<unsigned char>(c) < 0x80; }

/// Removes the prefix if the text has it.
inline bool take_prefix(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

inline bool take_suffix(std::string_view& text, std::string_view suffix) {
  if (!text.ends_with(suffix)) return false;
  text.remove_suffix(suffix.size());
  return true;
}

/// Without spaces of any width, NULs and byte-order marks at its ends.
std::string_view trim(std::string_view text);

/// With accents joined to their letters, and a plain space for each no-break one.
std::string tidy(std::string_view text);

/// Tidy, in lower case, and with ASCII for full-width forms, typographic minuses and apostrophes.
std::string plain(std::string_view text);

/// Plain, with one space for each run of spaces and underscores.
std::string fold(std::string_view text);

/// In quotes, on one line, and cut short if it is long.
std::string shown(std::string_view text);

}  // namespace fulgur::detail::csv
