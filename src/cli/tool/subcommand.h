#pragma once

#include <optional>
#include <string>

#include "cli/help.h"

namespace fulgur::detail {

/// Each subcommand of the tool gets the arguments after its name.
void inspect_checkpoint(const Words& arguments);
void export_weights(const Words& arguments);
void plot_runs(const Words& arguments);
void watch_runs(const Words& arguments);
void report_runs(const Words& arguments);

/// Sets the flags' variables, and returns the other arguments; nothing once it has printed help.
std::optional<Words> read_arguments(const Words& arguments, const HelpPage& page, Settings flags);

/// A list flag that is given once for each word, so that other arguments can follow it.
Setting repeated_flag(const Flag& flag, std::string placeholder);

/// A bool flag that never takes the next word as its value, so that a path can follow it.
Setting switch_flag(const Flag& flag);

}  // namespace fulgur::detail
