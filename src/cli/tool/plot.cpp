#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <string>
#include <vector>

#include "cli/process.h"
#include "cli/tool/logged_runs.h"
#include "cli/tool/subcommand.h"
#include "cli/tool/text_plot.h"
#include "core/environment.h"
#include "core/output_file.h"
#include "core/text.h"

namespace fulgur::detail {

namespace fs = std::filesystem;

namespace {

/// The figures that cannot be read off a picture.
std::string extremes_table(const Words& metrics, const std::vector<LoggedRun>& runs) {
  std::vector<Words> rows{{"metric", "run", "points", "last", "min", "max"}};
  for (const std::string& metric : metrics) {
    for (const LoggedRun& run : runs) {
      const auto found = run.curves.find(metric);
      if (found == run.curves.end() || found->second.empty()) continue;
      double least = NAN, most = NAN;
      for (const PlotPoint& point : found->second) {
        least = std::fmin(least, point.y);
        most = std::fmax(most, point.y);
      }
      rows.push_back({metric, run.name, std::to_string(found->second.size())});
      for (const double value : {found->second.back().y, least, most})
        rows.back().push_back(fmt::format("{:.6g}", value));
    }
  }
  return table(rows, 2) + "\n";
}

TextPlotStyle style_of_output() {
  winsize size{};
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0) return {.columns = 100};
  return {
      .columns = size.ws_col > 0 ? size.ws_col : 80U,
      .colour = environment_variable("NO_COLOR").empty() && environment_variable("TERM") != "dumb"};
}

}  // namespace

void plot_runs(const Words& arguments) {
  Words patterns;
  fs::path output;
  std::string x = "step";
  const auto places = read_arguments(
      arguments,
      {.usage = "fulgur plot [RUN...] [FLAG...]",
       .description =
           "Draws each metric with a curve for each run. RUN is a run's folder, a "
           "metrics.csv,\nor a folder with fulgur_logs for all its runs; by default, this one."},
      {repeated_flag({"metric", patterns, "Draw only these, such as val_loss,lr or 'val_*'"},
                     "NAME"),
       Setting::of({"output", output, "Write this .svg file instead of drawing in the terminal"}),
       Setting::of({"x", x, "The horizontal axis", {.choices = {"step", "epoch"}}})});
  if (!places) return;
  if (!output.empty() && lower_case(output.extension().string()) != ".svg")
    fail_usage("--output: \"{}\" must end in .svg", output.string());

  const std::vector<LoggedRun> runs = read_runs(*places, x);
  const Words labels = labels_of(runs);
  if (chosen_metrics(runs, {}).empty())
    fail("plot: nothing has been logged in {}", join_names(labels));
  const Words metrics = chosen_metrics(runs, patterns);
  std::vector<Panel> panels;
  for (const std::string& metric : metrics) panels.push_back(panel_for(metric, runs, x));
  if (output.empty()) {
    print_styled(to_text(panels, labels, style_of_output()) + "\n" + extremes_table(metrics, runs));
    return;
  }
  write_output(output, to_svg(panels, labels));
  print_out(fmt::format("Wrote {} of {} to {}\n", counted(std::ssize(metrics), "metric"),
                        counted(std::ssize(labels), "run"), output.string()));
}

}  // namespace fulgur::detail
