// One table as bars: each case's share of the roofline, and its time against its baseline's.
#include <algorithm>
#include <cmath>
#include <string>

#include "attn/lab/plot/svg.hpp"
#include "results.hpp"

namespace bench {
namespace plot {

namespace svg = attn::lab::detail::svg;

constexpr double kMargin = 16;
constexpr double kTop = 90;
constexpr double kRow = 24;
constexpr double kPanel = 280;  ///< the longest bar
constexpr double kGap = 110;    ///< for the figures after the bars

// From Okabe and Ito's colour-blind-safe palette.
constexpr const char* kBlue = "#0072B2";
constexpr const char* kOrange = "#E69F00";
constexpr const char* kGreen = "#009E73";

std::string bar(double x, double y, double length, const char* colour) {
  return svg::element("rect",
                      {{"x", x}, {"y", y + 4}, {"width", length}, {"height", kRow - 8}, {"fill", colour}});
}

std::string upright(double x, double y, double length, const char* colour, double width = 1) {
  return svg::element("path", {{"d", 'M' + svg::pair(x, y) + 'v' + svg::number(length)},
                               {"stroke", colour},
                               {"stroke-width", width}});
}

std::string words(double x, double y, const std::string& text) {
  return svg::text(x, y + 16.5, "start", text);
}

std::string shares(const Group& group, const Products& products, double left) {
  double most = 1;
  for (const Result* result : group.results) most = std::max(most, result->share());
  const double unit = kPanel / most;
  const double height = kRow * static_cast<double>(group.results.size());
  std::string markup = words(left, kTop - kRow, "Share of the roofline");
  for (const double share : {0.0, 0.25, 0.5, 0.75, 1.0}) {
    markup += upright(left + share * unit, kTop, height, "#D0D0D0");
    markup += svg::text(left + share * unit, kTop + height + 16, "middle", fixed(100 * share, 0) + '%');
  }
  double y = kTop;
  for (const Result* result : group.results) {
    markup += svg::text(left - 8, y + 16.5, "end", result->source->name);
    markup +=
        bar(left, y, result->share() * unit, result->flops_share() > result->bytes_share() ? kBlue : kOrange);
    const double target = result->source->targets.least_share;
    if (target > 0) markup += upright(left + target * unit, y + 1, kRow - 2, "#000000", 2);
    markup += words(left + kPanel + 8, y,
                    percent(result->share()) + (doubt(*result, products).empty() ? "" : " ?"));
    y += kRow;
  }
  return markup;
}

std::string ratio_text(const Result& result) {
  return figure(result.seconds * 1e3) + " ms" +
         (result.has_baseline() ? ", " + figure(result.ratio()) + "x " + baseline_name(*result.source) : "");
}

std::string ratios(const Group& group, double left) {
  double most = 1;
  for (const Result* result : group.results) most = std::max(most, result->ratio());
  const double unit = kPanel / most;
  const double height = kRow * static_cast<double>(group.results.size());
  std::string markup = words(left, kTop - kRow, "Time, as a multiple of the baseline's");
  double y = kTop;
  for (const Result* result : group.results) {
    if (result->has_baseline()) markup += bar(left, y, result->ratio() * unit, kGreen);
    markup += words(left + kPanel + 8, y, ratio_text(*result));
    y += kRow;
  }
  return markup + upright(left, kTop, height, "#D0D0D0") + upright(left + unit, kTop, height, "#555555") +
         svg::text(left + unit, kTop + height + 16, "middle", "1x");
}

std::string legend(double y) {
  return bar(kMargin, y, 16, kBlue) + words(kMargin + 22, y, "of the FMA ceiling") +
         bar(170, y, 16, kOrange) + words(192, y, "of the read ceiling") +
         upright(330, y + 1, kRow - 2, "#000000", 2) + words(338, y, "target") +
         words(410, y, "? mismeasured");
}

}  // namespace plot

std::string to_svg(const Group& group, const Run& run) {
  namespace svg = plot::svg;
  double names = 0;
  double figures = 0;
  for (const Result* result : group.results) {
    names = std::max(names, svg::text_width(result->source->name, svg::kFont));
    figures = std::max(figures, svg::text_width(plot::ratio_text(*result), svg::kFont));
  }
  const double first = plot::kMargin + names + 8;
  const double second = first + plot::kPanel + plot::kGap;
  const double bottom = plot::kTop + plot::kRow * static_cast<double>(group.results.size() + 1) + 8;
  const double width = std::max(second + plot::kPanel + figures, svg::text_width(run.machine, svg::kFont));
  return svg::document(
      std::ceil(width + plot::kMargin), bottom + plot::kRow + plot::kMargin, group.table,
      svg::heading(plot::kMargin, group.table) + plot::words(plot::kMargin, 36, run.machine) +
          plot::shares(group, run.products, first) + plot::ratios(group, second) + plot::legend(bottom));
}

}  // namespace bench
