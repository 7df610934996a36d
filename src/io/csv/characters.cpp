#include "io/csv/characters.h"

#include <utf8proc.h>

#include <vector>

#include "core/unicode.h"

namespace fulgur::detail::csv {

namespace {

utf8proc_int32_t plain_point(utf8proc_int32_t point) {
  if (point >= 0xFF01 && point <= 0xFF5E) point -= 0xFF01 - '!';
  if (point == 0x2212 || point == 0x2013) return '-';
  if (point == 0x2019) return '\'';
  return point == 0x3000 ? ' ' : utf8proc_tolower(point);
}

std::string composed(std::string_view text, bool as_plain) {
  constexpr std::u32string_view spaces = U"\u00A0\u2007\u2009\u202F";
  std::vector<utf8proc_int32_t> points;
  while (!text.empty()) {
    const char32_t point = take_character(text);
    points.push_back(spaces.find(point) == std::u32string_view::npos ? point : U' ');
  }
  // Unlike NFC, this only composes, and so leaves a character such as the ohm sign as it is.
  const auto compose = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  points.resize(utf8proc_normalize_utf32(points.data(), std::ssize(points), compose));
  if (as_plain) std::ranges::transform(points, points.begin(), plain_point);
  points.push_back(0);  // The text is encoded in place, with a NUL after it.
  const size_t size = utf8proc_reencode(points.data(), std::ssize(points) - 1, UTF8PROC_STABLE);
  return {reinterpret_cast<const char*>(points.data()), size};
}

}  // namespace

std::string tidy(std::string_view text) {
  return std::ranges::all_of(text, is_ascii) ? std::string(text) : composed(text, false);
}

std::string plain(std::string_view text) {
  return std::ranges::all_of(text, is_ascii) ? lower_case(text) : composed(text, true);
}

std::string fold(std::string_view text) {
  std::string folded;
  for (const char c : plain(trim(text))) {
    if (c != '_' && static_cast<unsigned char>(c) > ' ') {
      folded += c;
    } else if (!folded.ends_with(' ')) {
      folded += ' ';
    }
  }
  return folded;
}

std::string name_key(std::string_view name) {
  std::string key = fold(name);
  std::erase(key, ' ');
  return key;
}

std::string spelling_key(std::string_view text) {
  std::string key = fold(text);
  if (key.size() > 1 && key.ends_with('.')) key.pop_back();
  return key;
}

std::string shown(std::string_view text) {
  std::string line = text.size() > 80 ? valid_utf8(text, 77) + "..." : valid_utf8(text);
  std::ranges::replace_if(line, [](unsigned char c) { return c < ' '; }, ' ');
  return '"' + line + '"';
}

}  // namespace fulgur::detail::csv
