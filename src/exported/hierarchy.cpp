#include "exported/hierarchy.h"

#include <algorithm>

#include "core/fail.h"

namespace fulgur::detail::exported {

namespace {

constexpr size_t most_modules = 100'000;
constexpr size_t most_path_bytes = 1000;
constexpr int most_path_depth = 64;

}  // namespace

std::pair<std::string_view, std::string_view> split_path(std::string_view path) {
  const size_t dot = path.rfind('.');
  if (dot == std::string_view::npos) return {"", path};
  return {path.substr(0, dot), path.substr(dot + 1)};
}

size_t Hierarchy::add(std::string_view path) {
  if (const auto found = indices_.find(path); found != indices_.end()) return found->second;
  if (path.size() > most_path_bytes || std::ranges::count(path, '.') >= most_path_depth)
    fail("a module's name is over the limit of 1,000 characters or 64 levels");
  if (modules_.size() >= most_modules) fail("it is over the limit of 100,000 modules");

  const auto [parent_path, name] = split_path(path);
  const size_t parent = add(parent_path);
  const size_t index = modules_.size();
  modules_[parent].children.push_back(index);
  modules_.push_back({.path = std::string(path), .name = std::string(name), .parent = parent});
  indices_.emplace(path, index);
  return index;
}

// The stack is "key,path,class;key,path,class", from the root inwards.
std::optional<size_t> Hierarchy::innermost(std::string_view stack) {
  std::optional<size_t> module;
  while (!stack.empty()) {
    const std::string_view entry = stack.substr(0, stack.find(';'));
    stack.remove_prefix(std::min(entry.size() + 1, stack.size()));
    const size_t first = entry.find(',');
    const size_t last = entry.rfind(',');
    if (first == last) continue;
    const auto found = indices_.find(entry.substr(first + 1, last - first - 1));
    if (found == indices_.end()) continue;
    module = found->second;
    std::string& type = modules_[*module].type;
    if (type.empty()) type = split_path(entry.substr(last + 1)).second.substr(0, most_path_bytes);
  }
  return module;
}

}  // namespace fulgur::detail::exported
