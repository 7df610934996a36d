#include "cli/decoded_text.h"

#include <cstdint>

#include "core/unicode.h"

namespace fulgur::detail {

namespace {

std::string from_utf16(std::string_view bytes, bool big_endian) {
  const auto unit = [&](size_t at) {
    const uint32_t first = static_cast<unsigned char>(bytes[at]);
    const uint32_t second = static_cast<unsigned char>(bytes[at + 1]);
    return big_endian ? (first << 8U) | second : (second << 8U) | first;
  };
  std::string text;
  for (size_t at = 0; at + 1 < bytes.size(); at += 2) {
    uint32_t code = unit(at);
    if (code >= 0xD800 && code < 0xDC00 && at + 3 < bytes.size()) {
      at += 2;
      code = 0x10000 + ((code & 0x3FFU) << 10U) + (unit(at) & 0x3FFU);
    }
    append_utf8(text, code);
  }
  return text;
}

}  // namespace

std::string decoded_text(std::string_view bytes) {
  std::string text(bytes);
  if (bytes.starts_with("\xFF\xFE") || (bytes.size() > 1 && bytes[1] == '\0')) {
    text = from_utf16(bytes, /*big_endian=*/false);
  } else if (bytes.starts_with("\xFE\xFF") || bytes.starts_with('\0')) {
    text = from_utf16(bytes, /*big_endian=*/true);
  }
  constexpr std::string_view mark = "\xEF\xBB\xBF";
  while (text.starts_with(mark)) text.erase(0, mark.size());
  // DOS ends a file so.
  if (text.ends_with('\x1A')) text.pop_back();
  std::string lines;
  for (char before = '\0'; const char letter : text) {
    if (letter != '\n' || before != '\r') lines += letter == '\r' ? '\n' : letter;
    before = letter;
  }
  return lines;
}

}  // namespace fulgur::detail
