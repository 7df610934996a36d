#include "loggers/svg_plot.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "loggers/unicode.h"

namespace fulgur::detail {

namespace {

constexpr size_t panel_width = 400, panel_height = 260, most_columns = 3;
constexpr double plot_left = 64, plot_right = 380, plot_top = 36, plot_bottom = 216;
constexpr size_t most_points = 600, most_dots = 30, most_title_bytes = 44;

struct Axis {
  double low, high, from_pixel, to_pixel;

  static Axis around(const std::vector<PlotPoint>& points, double PlotPoint::* coordinate,
                     double from_pixel, double to_pixel) {
    const auto [least, most] = std::ranges::minmax(points, {}, coordinate);
    const double low = least.*coordinate, high = most.*coordinate;
    const bool flat = high - low <= (1e-9 * std::abs(high)) + 1e-300;
    const double flat_margin = std::abs(high) > 1e-300 ? std::abs(high) / 10 : 1;
    const double margin = flat ? flat_margin : (high - low) / 25;
    return {low - margin, high + margin, from_pixel, to_pixel};
  }

  double pixel(double value) const {
    return std::lerp(from_pixel, to_pixel, (value - low) / (high - low));
  }

  /// Multiples of 1, 2 or 5 times a power of ten.
  std::vector<double> ticks(double least_spacing) const {
    const double rough = std::max((high - low) / 6, least_spacing);
    const double power = std::pow(10, std::floor(std::log10(rough)));
    double spacing = 10 * power;
    for (const double multiple : {5, 2, 1}) {
      if (multiple * power >= rough) spacing = multiple * power;
    }
    std::vector<double> values;
    for (auto i = std::llround(std::ceil(low / spacing)); static_cast<double>(i) * spacing <= high;
         ++i)
      values.push_back(static_cast<double>(i) * spacing);
    return values;
  }
};

/// The lowest and highest point of each stretch, so that no spike is lost.
std::vector<PlotPoint> thinned(const std::vector<PlotPoint>& points) {
  if (points.size() <= most_points) return points;
  std::vector<PlotPoint> kept;
  const size_t stretch = (2 * points.size() / most_points) + 1;
  for (size_t first = 0; first < points.size(); first += stretch) {
    const auto part = std::span(points).subspan(first, std::min(stretch, points.size() - first));
    const auto [low, high] = std::ranges::minmax_element(part, {}, &PlotPoint::y);
    kept.push_back(*std::min(low, high));
    kept.push_back(*std::max(low, high));
  }
  return kept;
}

std::string label(double x, double y, std::string_view anchor, std::string_view text) {
  return fmt::format("<text x='{:.1f}' y='{:.1f}' text-anchor='{}'>{}</text>\n", x, y, anchor,
                     xml_text(text));
}

std::string grid(const Axis& x, const Axis& y, bool log_x) {
  std::string labels;
  std::string lines;
  for (const double tick : x.ticks(1)) {
    lines += fmt::format("M{:.1f} {}V{}", x.pixel(tick), plot_top, plot_bottom);
    labels += label(x.pixel(tick), plot_bottom + 15, "middle",
                    fmt::format("{:.9g}", log_x ? std::pow(10, tick) : tick));
  }
  for (const double tick : y.ticks(0)) {
    lines += fmt::format("M{} {:.1f}H{}", plot_left, y.pixel(tick), plot_right);
    labels += label(plot_left - 6, y.pixel(tick) + 4, "end", fmt::format("{:.6g}", tick));
  }
  return fmt::format("<path d='{}' stroke='#e2e5e9'/>\n{}", lines, labels);
}

std::string panel_svg(const Panel& panel) {
  const auto placed = [&](PlotPoint point) {
    return PlotPoint{panel.log_x ? std::log10(point.x) : point.x, point.y};
  };
  std::vector<PlotPoint> points;
  for (const PlotPoint& point : panel.points) {
    // The bound keeps the length of an axis finite.
    if (std::abs(placed(point).x) < 1e300 && std::abs(point.y) < 1e300)
      points.push_back(placed(point));
  }
  const std::string title = valid_utf8(panel.title, most_title_bytes);
  std::string svg = fmt::format(
      "<title>{}</title>\n<text x='{}' y='24' font-size='13' font-weight='bold' "
      "fill='#222'>{}{}</text>\n",
      xml_text(panel.title), plot_left, xml_text(title),
      title.size() < panel.title.size() ? "..." : "");
  const size_t left_out = panel.points.size() - points.size();
  svg += label((plot_left + plot_right) / 2, plot_bottom + 32, "middle",
               panel.x_label + (left_out > 0 ? fmt::format(" ({} not finite)", left_out) : ""));
  if (points.empty()) return svg;

  const Axis x = Axis::around(points, &PlotPoint::x, plot_left, plot_right);
  const Axis y = Axis::around(points, &PlotPoint::y, plot_bottom, plot_top);
  const auto dot = [&](PlotPoint point, double radius, std::string_view colour) {
    return fmt::format("<circle cx='{:.1f}' cy='{:.1f}' r='{}' fill='{}'/>\n", x.pixel(point.x),
                       y.pixel(point.y), radius, colour);
  };
  svg += grid(x, y, panel.log_x) +
         "<polyline fill='none' stroke='#2563c9' stroke-width='1.5' "
         "stroke-linejoin='round' points='";
  for (const PlotPoint& point : thinned(points))
    svg += fmt::format("{:.1f},{:.1f} ", x.pixel(point.x), y.pixel(point.y));
  svg += "'/>\n";
  for (size_t i = 0; points.size() <= most_dots && i < points.size(); ++i)
    svg += dot(points[i], 2.5, "#2563c9");
  if (panel.marked) svg += dot(placed(*panel.marked), 5, "#d9480f");
  return svg;
}

}  // namespace

std::string to_svg(const std::vector<Panel>& panels) {
  const size_t columns =
      panels.size() == 4 ? 2 : std::clamp<size_t>(panels.size(), 1, most_columns);
  std::string svg = fmt::format(
      "<svg xmlns='http://www.w3.org/2000/svg' width='{0}' height='{1}' viewBox='0 0 {0} {1}' "
      "font-family='sans-serif' font-size='11' fill='#555'>\n"
      "<rect width='100%' height='100%' fill='white'/>\n",
      columns * panel_width, (panels.size() + columns - 1) / columns * panel_height);
  for (size_t i = 0; i < panels.size(); ++i) {
    svg += fmt::format("<g transform='translate({} {})'>\n{}</g>\n", i % columns * panel_width,
                       i / columns * panel_height, panel_svg(panels[i]));
  }
  return svg + "</svg>\n";
}

}  // namespace fulgur::detail
