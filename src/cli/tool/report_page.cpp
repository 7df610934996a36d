#include "cli/tool/report_page.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <optional>
#include <string_view>
#include <utility>

#include "callbacks/progress_line.h"
#include "cli/tool/run_status.h"
#include "cli/tool/sheet.h"
#include "core/unicode.h"

namespace fulgur::detail {

namespace {

constexpr std::string_view page_head = R"html(<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<title>Fulgur report</title>
<style>
body { font: 14px/1.4 system-ui, sans-serif; color: #222; background: white; margin: 24px; }
h1 { font-size: 20px; } h2 { font-size: 16px; margin-top: 28px; }
p, dt { color: #555; }
#runs { max-height: 45vh; overflow: auto; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: 4px 10px; border-bottom: 1px solid #e2e5e9; text-align: left; white-space: nowrap;
         max-width: 24em; overflow: hidden; text-overflow: ellipsis; unicode-bidi: isolate; }
th { position: sticky; top: 0; background: #f4f5f7; }
th button { all: unset; cursor: pointer; font-weight: bold; }
th button:focus-visible { outline: 2px solid #2563c9; }
th[aria-sort=ascending] button::after { content: " \25B2"; }
th[aria-sort=descending] button::after { content: " \25BC"; }
.number { text-align: right; }
tbody tr:hover { background: #eef3fc; }
#curves svg { max-width: 100%; height: auto; }
.faded { opacity: 0.12; } .hidden { display: none; }
dl { display: grid; grid-template-columns: max-content auto; gap: 2px 16px; }
dd { margin: 0; } dd, li { overflow-wrap: anywhere; }
</style>
)html";

constexpr std::string_view page_script = R"html(<script>
const body = document.querySelector("tbody");
const headings = [...document.querySelectorAll("th")];
headings.forEach((heading, column) => heading.addEventListener("click", () => {
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  headings.forEach(other => other.removeAttribute("aria-sort"));
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  // Numbers, then text, then empty cells and NaN, in either direction.
  const key = row => {
    const cell = row.cells[column], number = Number(cell.dataset.number), text = cell.textContent;
    if (!Number.isNaN(number)) return [0, number];
    return [text === "" || "number" in cell.dataset ? 2 : 1, text];
  };
  body.append(...[...body.rows].sort((a, b) => {
    const [kind, value] = key(a), [otherKind, other] = key(b);
    if (kind !== otherKind) return kind - otherKind;
    return sign * (kind === 0 ? (value > other) - (value < other)
                              : value.localeCompare(other, "en", {numeric: true}));
  }));
}));
const curves = [...document.querySelectorAll("[data-curve]")];
for (const row of body.rows) {
  const isOwn = curve => curve.dataset.curve === row.dataset.run;
  const box = row.querySelector("input");
  box.addEventListener("change", () =>
    curves.filter(isOwn).forEach(curve => curve.classList.toggle("hidden", !box.checked)));
  row.addEventListener("mouseenter", () =>
    curves.forEach(curve => curve.classList.toggle("faded", !isOwn(curve))));
  row.addEventListener("mouseleave", () => curves.forEach(curve => curve.classList.remove("faded")));
}
</script>
)html";

/// What a cell shows, and the number by which it is sorted. Users' text goes only between tags.
struct ReportCell {
  std::string text{};
  std::optional<double> number{};
};

struct ReportColumn {
  std::string heading;
  std::vector<ReportCell> cells{};
};

ReportCell number_cell(double value) { return {metric_text(value, 5), value}; }

std::string cell_html(const ReportCell& cell) {
  if (!cell.number) return fmt::format("<td>{}</td>", xml_text(cell.text));
  const double number =
      std::isinf(*cell.number) ? std::copysign(1e308, *cell.number) : *cell.number;
  return fmt::format("<td class='number' data-number='{}'>{}</td>", number, xml_text(cell.text));
}

class RunTable {
 public:
  explicit RunTable(const std::vector<LoggedRun>& runs) : runs_(runs) {
    for (const LoggedRun& run : runs) statuses_.push_back(read_status(run.folder()));
  }

  void add_hyperparameters() {
    for (const std::string& name : differing_hyperparameters(runs_)) {
      add(name, [&](size_t i) -> ReportCell {
        const auto found = runs_[i].hyperparameters.find(name);
        if (found == runs_[i].hyperparameters.end()) return {};
        return {found->second, sheet_number(found->second, '.')};
      });
    }
  }

  void add_best_scores() {
    add_of_status("trial score", [](const RunStatus& one) {
      return one.trial_score ? number_cell(*one.trial_score) : ReportCell();
    });
    Words monitors;
    for (const auto& status : statuses_) {
      if (!status || !status->best || std::ranges::count(monitors, status->best->monitor) > 0)
        continue;
      const std::string monitor = monitors.emplace_back(status->best->monitor);
      add_of_status("best " + monitor, [&](const RunStatus& one) {
        return one.best && one.best->monitor == monitor ? number_cell(one.best->score)
                                                        : ReportCell();
      });
    }
  }

  void add_last_values(const Words& metrics) {
    for (const std::string& metric : metrics) {
      add("last " + metric, [&](size_t i) {
        const auto found = runs_[i].curves.find(metric);
        const bool has_value = found != runs_[i].curves.end() && !found->second.empty();
        return has_value ? number_cell(found->second.back().y) : ReportCell();
      });
    }
  }

  void add_progress() {
    add_of_status("steps",
                  [](const RunStatus& one) { return number_cell(static_cast<double>(one.step)); });
    add_of_status("time", [](const RunStatus& one) {
      return ReportCell{duration_text(one.elapsed), one.elapsed.count()};
    });
    add_of_status("state", [](const RunStatus& one) { return ReportCell{one.state}; });
  }

  std::string html() const {
    std::string text = "<div id='runs'><table>\n<thead><tr><th><button>run</button></th>";
    for (const ReportColumn& column : columns_) {
      const bool has_numbers = std::ranges::any_of(
          column.cells, [](const ReportCell& cell) { return cell.number.has_value(); });
      text += fmt::format("<th{}><button>{}</button></th>", has_numbers ? " class='number'" : "",
                          xml_text(column.heading));
    }
    text += "</tr></thead>\n<tbody>\n";
    for (size_t i = 0; i < runs_.size(); ++i) {
      text += fmt::format(
          "<tr data-run='{}'><td><label><input type='checkbox' autocomplete='off' checked><svg "
          "width='32' "
          "height='10'><path d='M4 5h24' {}/></svg>{}</label></td>",
          i, stroke_of(i), xml_text(runs_[i].name));
      for (const ReportColumn& column : columns_) text += cell_html(column.cells[i]);
      text += "</tr>\n";
    }
    return text + "</tbody></table></div>\n";
  }

  /// The runs' errors, and what the model checks found.
  std::string problems_html() const {
    std::string items;
    for (size_t i = 0; i < runs_.size(); ++i) {
      const std::optional<RunStatus>& status = statuses_[i];
      if (!status) continue;
      const auto add_item = [&](std::string_view what, std::string_view text) {
        items += fmt::format("<li>{}: <b>{}</b>: {}</li>\n", xml_text(runs_[i].name),
                             xml_text(what), xml_text(text));
      };
      if (status->state == "failed") add_item("failed", status->reason);
      for (const RunStatus::Finding& finding : status->findings)
        add_item(finding.check, finding.text);
    }
    return items.empty() ? "" : "<h2>Errors and findings</h2>\n<ul>\n" + items + "</ul>\n";
  }

 private:
  /// A column without any value is left out.
  void add(std::string heading, const std::function<ReportCell(size_t run)>& cell_of) {
    ReportColumn column{.heading = std::move(heading)};
    for (size_t i = 0; i < runs_.size(); ++i) column.cells.push_back(cell_of(i));
    if (std::ranges::any_of(column.cells,
                            [](const ReportCell& cell) { return !cell.text.empty(); }))
      columns_.push_back(std::move(column));
  }

  void add_of_status(std::string heading,
                     const std::function<ReportCell(const RunStatus&)>& cell_of) {
    add(std::move(heading), [&](size_t i) {
      const std::optional<RunStatus>& status = statuses_[i];
      return status ? cell_of(*status) : ReportCell();
    });
  }

  const std::vector<LoggedRun>& runs_;
  std::vector<std::optional<RunStatus>> statuses_;
  std::vector<ReportColumn> columns_;
};

std::string common_hyperparameters_html(const std::vector<LoggedRun>& runs) {
  auto common = runs.front().hyperparameters;
  for (const std::string& name : differing_hyperparameters(runs)) common.erase(name);
  std::string items;
  for (const auto& [name, value] : common)
    items += fmt::format("<dt>{}</dt><dd>{}</dd>\n", xml_text(name), xml_text(value));
  if (items.empty()) return "";
  return fmt::format("<h2>Hyperparameters{}</h2>\n<dl>\n{}</dl>\n",
                     runs.size() > 1 ? " of all runs" : "", items);
}

}  // namespace

std::string report_page(const std::vector<LoggedRun>& runs, const Words& metrics,
                        const std::string& x) {
  RunTable table(runs);
  table.add_hyperparameters();
  table.add_best_scores();
  table.add_last_values(metrics);
  table.add_progress();
  std::string page = fmt::format(
      "{}<h1>{}</h1>\n"
      "<p>Click a heading to sort. Hover over a row to highlight its curves, or untick it to hide "
      "them.</p>\n"
      "{}<div id='curves'>\n",
      page_head, counted(std::ssize(runs), "run"), table.html());
  for (const std::string& metric : metrics) page += to_svg({panel_for(metric, runs, x)});
  return fmt::format("{}</div>\n{}{}{}</html>\n", page, table.problems_html(),
                     common_hyperparameters_html(runs), page_script);
}

}  // namespace fulgur::detail
