#include "cli/tool/dashboard/view.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <ftxui/screen/string.hpp>

#include <chrono>
#include <cmath>
#include <iterator>
#include <ranges>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "callbacks/progress_line.h"
#include "core/text.h"
#include "core/unicode.h"

namespace fulgur::detail {

namespace ui = ftxui;

namespace {

constexpr int least_chart_columns = 56;
constexpr int least_chart_rows = 14;
constexpr size_t most_listed_runs = 6;
constexpr size_t most_listed_findings = 3;
/// A validation or one slow step may pass without news.
constexpr std::chrono::seconds long_silence(30);

/// Lines that each take one row, so that what is left for the charts is known.
class ScreenRows {
 public:
  explicit ScreenRows(int columns) : columns_(columns) {}

  ui::Elements lines;

  /// As many to a line as fit, each of them whole.
  void add_items(const Words& items, const ui::Decorator& style = ui::nothing,
                 std::string_view gap = "   ", size_t most_lines = 3) {
    Words texts{""};
    for (const std::string& item : items) {
      const std::string shown = printable_line(valid_utf8(item, 1000));
      const std::string longer =
          texts.back().empty() ? shown : texts.back() + std::string(gap) + shown;
      const bool fits = texts.back().empty() || ui::string_width(longer) < columns_;
      (fits ? texts.back() : texts.emplace_back()) = fits ? longer : shown;
    }
    texts.resize(std::min(texts.size(), most_lines));
    for (const std::string& text : texts) lines.push_back(ui::text(" " + text) | style);
  }

  void add_sentence(const std::string& text, const ui::Decorator& style) {
    Words words;
    std::istringstream stream(text);
    std::ranges::copy(std::views::istream<std::string>(stream), std::back_inserter(words));
    add_items(words, style, " ");
  }

 private:
  int columns_;
};

ui::Decorator style_of_state(const std::string& state) {
  if (state == "running") return ui::color(ui::Color::Green);
  if (state == "failed" || state == "killed") return ui::color(ui::Color::Red) | ui::bold;
  return ui::nothing;
}

/// Marks the cut, since "width=128" would otherwise read as "width=12".
std::string cut_to_width(const std::string& text, int columns) {
  if (ui::string_width(text) <= columns) return text;
  std::string kept;
  for (const std::string& glyph : ui::Utf8ToGlyphs(text)) {
    if (ui::string_width(kept + glyph) >= columns) break;
    kept += glyph;
  }
  return kept + "…";
}

/// The end of a path tells runs apart better than its start. A run's name always stays, since every
/// name has a version_0.
std::string fit_label(const std::string& label, int columns) {
  std::string shown = printable_line(valid_utf8(label, 1000));
  while (ui::string_width(shown) > columns) {
    const std::string_view path = std::string_view(shown).substr(0, shown.find(" ("));
    if (std::ranges::count(path, '/') < 2 && !path.starts_with("fulgur_logs/") &&
        !path.starts_with("lightning_logs/"))
      break;
    shown.erase(0, path.find('/') + 1);
  }
  return cut_to_width(shown, columns);
}

ui::Element run_line(const std::string& label, const std::optional<RunStatus>& status,
                     const ui::Element& mark, int label_columns, bool is_narrow) {
  ui::Elements parts{mark, ui::text(fit_label(label, label_columns)) |
                               ui::size(ui::WIDTH, ui::EQUAL, label_columns)};
  if (!status) return ui::hbox(std::move(parts));
  const bool shows_share = status->share_done && (!is_narrow || status->state == "running");
  if (!is_narrow || !shows_share) {
    parts.push_back(ui::text(fmt::format("  {:<12}", printable_line(status->state))) |
                    style_of_state(status->state));
  }
  if (shows_share) {
    const double done = std::clamp(status->share_done.value_or(0), 0.0, 1.0);
    parts.push_back(ui::text(fmt::format(" {:>3.0f}% ", std::floor(100 * done))));
    parts.push_back(ui::gauge(static_cast<float>(done)) | ui::color(ui::Color::Magenta) | ui::flex);
    parts.push_back(ui::text("▏") | ui::dim);
  }
  return ui::hbox(std::move(parts));
}

/// Lists the runs around the selected one. Returns the first of them, and one past the last.
std::pair<size_t, size_t> add_run_list(ScreenRows& rows, const WatchedRuns& watched,
                                       size_t selected, ui::Dimensions size) {
  const Words labels = labels_of(watched.runs);
  const size_t count =
      std::min({labels.size(), most_listed_runs, static_cast<size_t>(std::max(size.dimy / 6, 1))});
  const size_t first = std::min(selected - std::min(selected, count / 2), labels.size() - count);
  const bool is_narrow = size.dimx < 72;
  const int room = std::max(size.dimx - (is_narrow ? 17 : 36), 4);
  int label_columns = 0;
  for (size_t i = first; i < first + count; ++i)
    label_columns = std::max(label_columns, ui::string_width(fit_label(labels[i], room)));
  for (size_t i = first; i < first + count; ++i) {
    const ui::Element mark = labels.size() == 1
                                 ? ui::text(" ")
                                 : ui::hbox({ui::text(i == selected ? "▸" : " "),
                                             ui::text("■ ") | ui::color(colour_of_run(i))});
    rows.lines.push_back(run_line(labels[i], watched.statuses[i], mark, label_columns, is_narrow) |
                         (i == selected ? ui::bold : ui::nothing));
  }
  return {first, first + count};
}

/// Among running ones the last, so that two of them do not take turns.
size_t latest_to_report(const WatchedRuns& watched) {
  const auto key = [&](size_t run) {
    const std::optional<RunStatus>& status = watched.statuses[run];
    if (!status) return std::pair(-HUGE_VAL, run);
    return std::pair(status->state == "running" ? HUGE_VAL : -status->age.count(), run);
  };
  return std::ranges::max(std::views::iota(size_t{0}, watched.runs.size()), {}, key);
}

Words progress_items(const RunStatus& status) {
  const auto of = [](std::optional<int64_t> limit) {
    return limit ? fmt::format("/{}", *limit) : "";
  };
  const bool is_running = status.state == "running";
  Words items{fmt::format("epoch {}{}", status.epoch, of(status.max_epochs)),
              fmt::format("step {}{}", status.step, of(status.max_steps)),
              duration_text(status.elapsed) + " elapsed"};
  if (is_running && status.seconds_left)
    items.push_back(duration_text(std::chrono::duration<double>(*status.seconds_left)) + " left");
  if (status.samples_per_second)
    items.push_back(compact_number(*status.samples_per_second) + " samples/s");
  if (is_running && status.age > long_silence)
    items.push_back("no update for " + duration_text(status.age));
  if (status.state == "finished" || status.state == "interrupted")
    items.push_back("stopped by " + status.reason);
  return items;
}

void add_details(ScreenRows& rows, const RunStatus& status) {
  rows.add_items(progress_items(status));
  if (const auto& best = status.best)
    rows.add_items(
        {fmt::format("best {} {}", best->monitor, metric_text(best->score)), best->file});
  if (status.state == "failed") rows.add_sentence(status.reason, ui::color(ui::Color::Red));
  for (const auto& finding : status.findings | std::views::take(most_listed_findings)) {
    rows.add_sentence(fmt::format("{} {}: {}", finding.failed ? "FAILED" : "WARNING", finding.check,
                                  finding.text),
                      ui::color(finding.failed ? ui::Color::Red : ui::Color::Yellow));
  }
  if (status.findings.size() > most_listed_findings)
    rows.add_items(
        {fmt::format("and {} more findings", status.findings.size() - most_listed_findings)});
}

/// As many as fit, from the first that the view asks for. Returns how many those are.
size_t add_charts(ui::Elements& lines, const std::vector<Chart>& charts, size_t runs,
                  DashboardView& view, ui::Dimensions size) {
  const int count = static_cast<int>(charts.size());
  const int abreast = std::clamp(size.dimx / least_chart_columns, 1, std::min(count, 3));
  const int stacked = std::clamp(size.dimy / least_chart_rows, 1, (count + abreast - 1) / abreast);
  const auto shown = static_cast<size_t>(std::min(count, abreast * stacked));
  view.first_chart = std::min(view.first_chart, charts.size() - shown);
  for (int row = 0; row < stacked; ++row) {
    const int in_row = std::min(abreast, static_cast<int>(shown) - (row * abreast));
    ui::Elements parts;
    for (int column = 0; column < in_row; ++column) {
      parts.push_back(
          render_chart(charts[view.first_chart + static_cast<size_t>((row * abreast) + column)],
                       runs, view, {(size.dimx + column) / in_row, (size.dimy + row) / stacked}));
    }
    lines.push_back(ui::hbox(std::move(parts)));
  }
  return shown;
}

ui::Element key_line(const DashboardView& view, size_t runs, size_t charts, size_t shown,
                     int columns) {
  const bool is_wide = columns >= 72;
  Words keys{"q quit"};
  if (shown < charts)
    keys.push_back(
        fmt::format("←→ {}{}/{}", is_wide ? "chart " : "", view.first_chart + shown, charts));
  if (runs > 1)
    keys.push_back(is_wide ? fmt::format("↑↓ run {}/{}", view.selected_run(runs) + 1, runs) : "↑↓");
  keys.push_back(fmt::format("s {}{:g}", is_wide ? "smoothing " : "", view.options.smoothing));
  keys.emplace_back(is_wide ? "l log scale" : "l log");
  return ui::text(fmt::format(" {}", fmt::join(keys, is_wide ? "   " : "  "))) | ui::dim;
}

}  // namespace

ui::Element render_dashboard(const WatchedRuns& watched, DashboardView& view, ui::Dimensions size) {
  ScreenRows rows(size.dimx);
  if (watched.runs.empty()) {
    rows.add_sentence(fmt::format("Waiting for a run in \"{}\". Press q to quit.",
                                  fmt::join(watched.places, "\" or \"")),
                      ui::nothing);
    return ui::vbox(std::move(rows.lines));
  }
  const size_t runs = watched.runs.size();
  view.latest_run = latest_to_report(watched);
  const size_t selected = view.selected_run(runs);
  const std::pair listed = add_run_list(rows, watched, selected, size);
  if (const std::optional<RunStatus>& status = watched.statuses[selected])
    add_details(rows, *status);
  if (!watched.read_errors[selected].empty())
    rows.add_sentence(watched.read_errors[selected], ui::color(ui::Color::Red));

  std::vector<Chart> charts = charts_of(watched.runs, view.options.metrics);
  // The list is the legend, and there are no more colours than it has lines.
  for (Chart& chart : charts) {
    std::erase_if(chart.curves, [&](const ChartCurve& curve) {
      return curve.run < listed.first || curve.run >= listed.second;
    });
  }
  const int chart_rows =
      size.dimy - static_cast<int>(rows.lines.size()) - (view.shows_keys ? 1 : 0);
  size_t shown = 0;
  if (charts.empty()) {
    rows.add_sentence(view.options.metrics.empty() ? "Nothing has been logged yet."
                                                   : "Nothing has been logged yet as " +
                                                         join_names(view.options.metrics) + ".",
                      ui::dim);
  } else if (chart_rows >= 4) {
    shown = add_charts(rows.lines, charts, runs, view, {size.dimx, chart_rows});
  }
  if (view.shows_keys) {
    rows.lines.push_back(ui::filler());
    rows.lines.push_back(key_line(view, runs, charts.size(), shown, size.dimx));
  }
  return ui::vbox(std::move(rows.lines));
}

}  // namespace fulgur::detail
