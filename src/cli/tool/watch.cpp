#include "cli/tool/watch.h"

#include "cli/tool/subcommand.h"

namespace fulgur::detail {

#ifdef FULGUR_WITHOUT_FTXUI
void show_dashboard(const Words& /*places*/, const WatchOptions& /*options*/, bool /*once*/) {
  fail(
      "watch: this fulgur was built without FTXUI 6 or later; install it and build again, or use "
      "plot");
}
#endif

void watch_runs(const Words& arguments) {
  WatchOptions options;
  bool once = false;
  const auto places = read_arguments(
      arguments,
      {.usage = "fulgur watch [RUN...] [FLAG...]",
       .description =
           "Shows the progress and the curves of runs while they train. It only reads "
           "their folders.\nRUN is as for fulgur plot; runs that begin later appear too."},
      {switch_flag({"log", options.log, "Start with a logarithmic vertical axis"}),
       repeated_flag({"metric", options.metrics, "Show only these, such as loss,lr or 'val_*'"},
                     "NAME"),
       switch_flag({"once", once, "Print one frame, and exit"}),
       Setting::of({"smoothing",
                    options.smoothing,
                    "Smoothing factor for the training curves",
                    {.max = 0.9999, .min = 0}}),
       Setting::of({"x", options.x, "The horizontal axis", {.choices = {"step", "epoch"}}})});
  if (places) show_dashboard(places->empty() ? Words{"."} : *places, options, once);
}

}  // namespace fulgur::detail
