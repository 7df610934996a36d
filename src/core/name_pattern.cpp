#include "core/name_pattern.h"

#include <cstring>
#include <string>

namespace fulgur::detail {
namespace {

/// The position after the first occurrence of a nonempty `literal`, or npos. Unlike memmem,
/// string_view::find can take quadratic time.
std::size_t end_of_first(std::string_view literal, std::string_view text) {
  const void* found = memmem(text.data(), text.size(), literal.data(), literal.size());
  if (found == nullptr) return std::string_view::npos;
  return static_cast<const char*>(found) - text.data() + literal.size();
}

bool matches_whole_name(std::string_view pattern, std::string_view name) {
  std::size_t star = pattern.find('*');
  if (star == std::string_view::npos) return pattern == name;
  if (!name.starts_with(pattern.substr(0, star))) return false;
  name.remove_prefix(star);
  pattern.remove_prefix(star + 1);
  // The first occurrence of each literal leaves the most room for the rest.
  while ((star = pattern.find('*')) != std::string_view::npos) {
    const std::size_t end = star == 0 ? 0 : end_of_first(pattern.substr(0, star), name);
    if (end == std::string_view::npos) return false;
    name.remove_prefix(end);
    pattern.remove_prefix(star + 1);
  }
  return name.ends_with(pattern);
}

bool matches_name_or_parent(std::string_view pattern, std::string_view name) {
  return matches_whole_name(pattern, name) || matches_whole_name(std::string(pattern) + ".*", name);
}

}  // namespace

bool matches_name(std::string_view pattern, std::string_view name) {
  return matches_name_or_parent(pattern, name) ||
         (pattern.starts_with("*.") && matches_name_or_parent(pattern.substr(2), name));
}

}  // namespace fulgur::detail
