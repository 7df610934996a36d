#pragma once

#include <string>
#include <utility>
#include <vector>

#include "cli/setting.h"

namespace fulgur::detail {

struct HelpPage {
  std::string usage{};
  std::string description{};
  std::vector<std::pair<std::string, std::string>> subcommands{};
};

/// The page, and then the settings by group. What they hold now counts as their defaults.
std::string help_text(const HelpPage& page, const Settings& settings);

}  // namespace fulgur::detail
