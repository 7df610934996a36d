#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "core/text.h"

namespace fulgur::detail::csv {

inline bool is_digit(char c) { return c >= '0' && c <= '9'; }
inline bool only_digits(std::string_view text) { return std::ranges::all_of(text, is_digit); }

/// Composes accents with their letters, and replaces no-break spaces by plain ones.
std::string tidy(std::string_view text);
/// Tidy, in lower case, and with ASCII for full-width forms, typographic minuses and apostrophes.
std::string plain(std::string_view text);
/// Plain, with one space for each run of spaces and underscores.
std::string fold(std::string_view text);
/// The form in which two names of one column are equal.
std::string name_key(std::string_view name);
/// The form in which two spellings of one category are equal.
std::string spelling_key(std::string_view text);
/// For a message: in quotes, on one line, and shortened if it is long.
std::string shown(std::string_view text);

}  // namespace fulgur::detail::csv
