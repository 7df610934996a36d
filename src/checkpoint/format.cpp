#include "checkpoint/format.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <utility>

#include "core/unicode.h"

namespace fulgur::detail {

namespace {

using Type = c10::ScalarType;

constexpr auto dtypes =
    std::to_array<std::pair<std::string_view, Type>>({{"F64", Type::Double},
                                                      {"F32", Type::Float},
                                                      {"F16", Type::Half},
                                                      {"BF16", Type::BFloat16},
                                                      {"I64", Type::Long},
                                                      {"I32", Type::Int},
                                                      {"I16", Type::Short},
                                                      {"I8", Type::Char},
                                                      {"U64", Type::UInt64},
                                                      {"U32", Type::UInt32},
                                                      {"U16", Type::UInt16},
                                                      {"U8", Type::Byte},
                                                      {"BOOL", Type::Bool},
                                                      {"F8_E4M3", Type::Float8_e4m3fn},
                                                      {"F8_E5M2", Type::Float8_e5m2}});

}  // namespace

std::optional<std::string_view> dtype_name(Type type) {
  const auto* found = std::ranges::find(dtypes, type, &std::pair<std::string_view, Type>::second);
  return found == dtypes.end() ? std::nullopt : std::optional(found->first);
}

std::optional<Type> dtype_named(std::string_view name) {
  const auto* found = std::ranges::find(dtypes, name, &std::pair<std::string_view, Type>::first);
  return found == dtypes.end() ? std::nullopt : std::optional(found->second);
}

int nesting_of(std::string_view json) {
  int depth = 0;
  int deepest = 0;
  bool in_string = false;
  for (size_t i = 0; i < json.size(); ++i) {
    const char letter = json[i];
    if (letter == '"') {
      in_string = !in_string;
    } else if (in_string) {
      i += letter == '\\' ? 1 : 0;
    } else if (letter == '[' || letter == '{') {
      deepest = std::max(deepest, ++depth);
    } else if (letter == ']' || letter == '}') {
      --depth;
    }
  }
  return deepest;
}

std::string escape_text(std::string_view text) {
  std::string escaped;
  while (!text.empty()) {
    const size_t length = text.front() == '%' ? 0 : character_length(text);
    if (length == 0) escaped += fmt::format("%{:02X}", static_cast<uint8_t>(text.front()));
    escaped += text.substr(0, length);
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return escaped;
}

std::string unescape_text(std::string_view text) {
  std::string plain;
  for (size_t i = 0; i < text.size(); ++i) {
    uint8_t byte = 0;
    const char* digits = text.data() + i + 1;
    const bool escaped = text[i] == '%' && i + 2 < text.size() &&
                         std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2;
    plain += escaped ? static_cast<char>(byte) : text[i];
    i += escaped ? 2 : 0;
  }
  return plain;
}

}  // namespace fulgur::detail
