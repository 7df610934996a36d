#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <utility>

#include "cli/command_line.h"
#include "cli/process.h"
#include "cli/tool/subcommand.h"

namespace fulgur::detail {

std::optional<Words> read_arguments(const Words& arguments, const HelpPage& page, Settings flags) {
  flags.push_back(Setting::action("help", "Print this help, and exit"));
  for (Setting& flag : flags) flag.group = "Flags";
  if (std::ranges::any_of(arguments, is_help_flag)) {
    print_out(help_text(page, flags));
    return std::nullopt;
  }
  const CommandLine line = split_command_line(arguments, flags);
  for (const GivenValue& flag : line.flags) {
    if (flag.setting->set) flag.apply();
  }
  return line.positionals;
}

Setting repeated_flag(const Flag& flag, std::string placeholder) {
  Setting setting = Setting::of(flag);
  setting.repeats = true;
  setting.placeholder = std::move(placeholder);
  return setting;
}

Setting switch_flag(const Flag& flag) {
  Setting setting = Setting::of(flag);
  setting.kind = Setting::Kind::action;
  setting.get = {};
  return setting;
}

namespace {

void run_tool(const Words& arguments) {
  const HelpPage page{
      .usage = "fulgur SUBCOMMAND ARGUMENT...\n       fulgur SUBCOMMAND --help",
      .description = "Inspects the checkpoints and logs of Fulgur runs.",
      .subcommands = {{"inspect", "Check a checkpoint, and show what it holds"},
                      {"export", "Write a checkpoint's weights for Python"},
                      {"plot", "Draw the curves of runs, in the terminal or to SVG"},
                      {"watch", "Follow runs live, in a dashboard in the terminal"},
                      {"report", "Compare runs in one HTML page"}}};
  if (!arguments.empty() && asks_for_help({arguments.front()}))
    return print_out(help_text(page, {}));
  constexpr std::array subcommands = {inspect_checkpoint, export_weights, plot_runs, watch_runs,
                                      report_runs};
  const size_t chosen =
      parse_subcommand(arguments, {"inspect", "export", "plot", "watch", "report"});
  subcommands.at(chosen)({arguments.begin() + 1, arguments.end()});
}

}  // namespace

}  // namespace fulgur::detail

int main(int argc, char** argv) {
  using namespace fulgur::detail;
  return exit_status_of("fulgur", [&] { run_tool(arguments_of(argc, argv)); });
}
