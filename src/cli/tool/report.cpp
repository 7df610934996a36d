#include <fmt/format.h>

#include <filesystem>
#include <string>
#include <vector>

#include "cli/process.h"
#include "cli/tool/report_page.h"
#include "cli/tool/subcommand.h"
#include "core/output_file.h"
#include "core/text.h"

namespace fulgur::detail {

void report_runs(const Words& arguments) {
  Words patterns;
  std::filesystem::path output = "report.html";
  std::string x = "step";
  const auto places = read_arguments(
      arguments,
      {.usage = "fulgur report [RUN...] [FLAG...]",
       .description = "Writes one HTML page with a table of the runs and their curves.\nRUN is as "
                      "for fulgur plot."},
      {repeated_flag({"metric", patterns, "Show only these, such as val_loss,lr or 'val_*'"},
                     "NAME"),
       Setting::of({"output", output, "The .html file to write"}),
       Setting::of({"x", x, "The horizontal axis", {.choices = {"step", "epoch"}}})});
  if (!places) return;
  if (const std::string ending = lower_case(output.extension().string());
      ending != ".html" && ending != ".htm")
    fail_usage("--output: \"{}\" must end in .html", output.string());

  const std::vector<LoggedRun> runs = read_runs(*places, x);
  const Words metrics = chosen_metrics(runs, patterns);
  write_output(output, report_page(runs, metrics, x));
  print_out(fmt::format("Wrote {} of {} to {}\n", counted(std::ssize(metrics), "metric"),
                        counted(std::ssize(runs), "run"), output.string()));
}

}  // namespace fulgur::detail
