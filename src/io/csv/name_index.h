#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>

namespace fulgur::detail::csv {

/// The form in which two names of one column are equal.
std::string name_key(std::string_view name);

/// The form in which two spellings of one category are equal.
std::string spelling_key(std::string_view text);

/// Finds a name as it is, or else the only one with the same key.
class NameIndex {
 public:
  using Key = std::string (*)(std::string_view);

  explicit NameIndex(std::span<const std::string> names, Key key = name_key);

  std::optional<size_t> find_exact(const std::string& name) const;
  std::optional<size_t> find(const std::string& name) const;

 private:
  Key key_;
  std::unordered_map<std::string, size_t> by_name_;
  std::unordered_map<std::string, std::optional<size_t>> by_key_;
};

}  // namespace fulgur::detail::csv
