#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "attn/lab/plot/axis.hpp"
#include "attn/lab/plot/svg.hpp"

namespace attn::lab {

/// A measurement. It gets an interval bar if `low` and `high` are finite and differ.
struct Point {
  double x = 0;
  double y = 0;
  double low = std::numeric_limits<double>::quiet_NaN();
  double high = std::numeric_limits<double>::quiet_NaN();
};

// The braces below let callers leave members out without a -Wmissing-field-initializers warning.

enum class Role : std::uint8_t {
  Subject,   ///< in colour
  Control,   ///< grey and dashed
  Backdrop,  ///< faint, without bars or a name; the axes span it, so panels of the same series share them
};

/// One line, through its points in the order of x.
struct Series {
  std::string name{};
  std::vector<Point> points{};
  Role role = Role::Subject;
};

struct Plot {
  std::string title{};
  std::string x_label{};
  std::string y_label{};
  bool log_y = false;
  std::vector<Series> series{};
  bool log_x = false;
  bool whole_x = false;           ///< x counts things, so a linear axis has ticks at whole numbers only
  std::vector<double> y_reach{};  ///< values that the y axis spans beside the points
  std::vector<double> x_reach{};
};

namespace detail {

/// Lays a plot out and draws it.
class Figure {
 public:
  explicit Figure(const Plot& plot, double frame_width = 540, double frame_height = 360)
      : plot_(plot),
        x_axis_(x_values(plot), plot.log_x, plot.whole_x ? 1 : 0),
        y_axis_(y_values(plot), plot.log_y),
        frame_width_(frame_width),
        frame_height_(frame_height) {
    for (const Axis::Tick& tick : y_axis_.ticks()) {
      left_ = std::max(left_, 48 + svg::text_width(tick.label, svg::kFont));
    }
    for (const Axis::Tick& tick : x_axis_.ticks()) {
      const auto count = static_cast<double>(x_axis_.ticks().size());
      frame_width_ = std::max(frame_width_, count * (8 + svg::text_width(tick.label, svg::kFont)));
    }
    frame_width_ = std::max(frame_width_, svg::text_width(plot.x_label, svg::kFont));
    frame_height_ = std::max({frame_height_, svg::text_width(plot.y_label, svg::kFont),
                              kLegendRow * static_cast<double>(named_before(plot.series.size()))});
  }

  double width() const {
    double width = std::max(right() + 40, left_ + svg::text_width(plot_.title, svg::kTitleFont));
    for (const Series& series : plot_.series) {
      if (is_named(series)) width = std::max(width, right() + 76 + svg::text_width(series.name, svg::kFont));
    }
    return std::ceil(width);
  }

  double height() const { return std::ceil(bottom() + 72); }

  std::string markup() const {
    std::string body = grid() + captions();
    for (const Role role : {Role::Backdrop, Role::Control, Role::Subject}) {
      for (std::size_t index = 0; index < plot_.series.size(); ++index) {
        if (plot_.series[index].role == role) body += draw_series(index);
      }
    }
    return body;
  }

 private:
  static constexpr double kTop = 52;
  static constexpr double kInset = 12;  // keeps markers off the frame
  static constexpr double kLegendRow = 22;

  // Okabe and Ito's colour-blind-safe palette, less its yellow. Seven colours and five shapes pair up in 35
  // ways, and the shapes survive printing in grey.
  static constexpr std::array<std::string_view, 7> kColours = {"#0072B2", "#D55E00", "#009E73", "#CC79A7",
                                                               "#000000", "#E69F00", "#56B4E9"};
  static constexpr std::array<std::string_view, 5> kShapes = {"m-4,0a4,4 0 1 0 8,0a4,4 0 1 0 -8,0z",
                                                              "m-3.5,-3.5h7v7h-7z", "m0,-5l4.5,8h-9z",
                                                              "m0,-5l5,5l-5,5l-5,-5z", "m0,5l4.5,-8h-9z"};

  static constexpr std::array<std::string_view, 3> kDashes = {"7,4", "2,3", "9,3,2,3"};

  static bool is_named(const Series& series) { return series.role != Role::Backdrop; }

  std::ptrdiff_t named_before(std::size_t index) const {
    return std::count_if(plot_.series.begin(), plot_.series.begin() + static_cast<std::ptrdiff_t>(index),
                         is_named);
  }

  static bool drawable(const Point& point) { return std::isfinite(point.x) && std::isfinite(point.y); }

  static bool has_bar(const Point& point) {
    return std::isfinite(point.low) && std::isfinite(point.high) && point.low != point.high;
  }

  static std::vector<double> x_values(const Plot& plot) {
    std::vector<double> values = plot.x_reach;
    for (const Series& series : plot.series) {
      for (const Point& point : series.points) values.push_back(point.x);
    }
    return values;
  }

  static std::vector<double> y_values(const Plot& plot) {
    std::vector<double> values = plot.y_reach;
    for (const Series& series : plot.series) {
      for (const Point& point : series.points) {
        if (!drawable(point)) continue;
        values.push_back(point.y);
        if (has_bar(point)) values.insert(values.end(), {point.low, point.high});
      }
    }
    return values;
  }

  double right() const { return left_ + frame_width_; }
  double bottom() const { return kTop + frame_height_; }
  double x_at(double place) const { return left_ + kInset + place * (frame_width_ - 2 * kInset); }
  double y_at(double place) const { return bottom() - kInset - place * (frame_height_ - 2 * kInset); }

  std::string grid() const {
    std::string lines;
    std::string labels;
    for (const Axis::Tick& tick : x_axis_.ticks()) {
      lines += "M" + svg::pair(x_at(tick.place), kTop) + "V" + svg::number(bottom());
      labels += svg::text(x_at(tick.place), bottom() + 19, "middle", tick.label);
    }
    for (const Axis::Tick& tick : y_axis_.ticks()) {
      lines += "M" + svg::pair(left_, y_at(tick.place)) + "H" + svg::number(right());
      labels += svg::text(left_ - 8, y_at(tick.place) + 4.5, "end", tick.label);
    }
    std::string frame = "M" + svg::pair(left_, kTop);
    if (y_axis_.has_zero_row()) {  // a zigzag shows that the scale breaks
      frame += "V" + svg::number(y_at(Axis::kZeroRow / 2) - 6) + "l5,3l-10,6l5,3";
    }
    frame += "V" + svg::number(bottom()) + "H" + svg::number(right());
    return svg::element("path", {{"d", lines}, {"stroke", "#E4E4E4"}, {"fill", "none"}}) +
           svg::element("path", {{"d", frame}, {"stroke", "#555555"}, {"fill", "none"}}) + labels;
  }

  std::string captions() const {
    std::string markup = svg::heading(left_, plot_.title);
    markup += svg::text(x_at(0.5), bottom() + 44, "middle", plot_.x_label);
    markup +=
        svg::element("g", {{"transform", "rotate(-90)"}}, svg::text(-y_at(0.5), 24, "middle", plot_.y_label));

    std::size_t left_out = 0;
    for (const Series& series : plot_.series) {
      for (const Point& point : series.points) left_out += drawable(point) ? 0U : 1U;
    }
    if (left_out > 0) {
      markup +=
          svg::text(left_, bottom() + 64, "start", "Not finite, so not drawn: " + std::to_string(left_out));
    }
    return markup;
  }

  std::string draw_series(std::size_t index) const {
    const Series& series = plot_.series[index];
    const bool is_control = series.role == Role::Control;
    const std::string_view colour = is_control ? "#808080" : kColours[index % kColours.size()];
    const std::string_view dashes = is_control ? kDashes[index % kDashes.size()] : "none";
    const std::string_view shape = kShapes[index % kShapes.size()];

    std::vector<Point> points = series.points;
    std::erase_if(points, [](const Point& point) { return !std::isfinite(point.x); });
    std::stable_sort(points.begin(), points.end(), [](const Point& a, const Point& b) { return a.x < b.x; });

    std::string line;
    std::string bars;
    std::string markers;
    bool pen_down = false;
    for (const Point& point : points) {
      if (!drawable(point)) {
        pen_down = false;
        continue;
      }
      const double x = x_at(x_axis_.place(point.x));
      const std::string centre = svg::pair(x, y_at(y_axis_.place(point.y)));
      line.append(pen_down ? "L" : "M").append(centre);
      markers.append("M").append(centre).append(shape);
      pen_down = true;
      if (has_bar(point)) {
        bars.append("M").append(svg::pair(x, y_at(y_axis_.place(point.low)))).append("m-4,0h8m-4,0V");
        bars.append(svg::number(y_at(y_axis_.place(point.high)))).append("m-4,0h8");
      }
    }

    if (!is_named(series)) {
      return svg::element("path",
                          {{"class", "backdrop"}, {"d", line}, {"stroke", "#D0D0D0"}, {"fill", "none"}});
    }

    const double key_x = right() + 20;
    const double key_y = kTop + kLegendRow * (static_cast<double>(named_before(index)) + 0.5);
    const std::string key = "M" + svg::pair(key_x, key_y) + "h28";
    const std::string key_marker = ("M" + svg::pair(key_x + 14, key_y)).append(shape);
    const auto stroked = [colour](std::string_view kind, const std::string& path, double width,
                                  std::string_view pattern) {
      return svg::element("path", {{"class", kind},
                                   {"d", path},
                                   {"stroke", colour},
                                   {"stroke-width", width},
                                   {"stroke-dasharray", pattern},
                                   {"fill", "none"}});
    };
    return stroked("bars", bars, 1.2, "none") + stroked("line", line, 2, dashes) +
           stroked("key", key, 2, dashes) +
           svg::element("path", {{"class", "markers"}, {"d", markers + key_marker}, {"fill", colour}}) +
           svg::text(key_x + 36, key_y + 4.5, "start", series.name);
  }

  const Plot& plot_;
  Axis x_axis_;
  Axis y_axis_;
  double left_ = 0;
  double frame_width_;
  double frame_height_;
};

}  // namespace detail

/// Draws lines with markers, interval bars and a legend, as a self-contained SVG document.
///
/// With `log_y`, zeros get a row of their own under the scale. A point that is not finite leaves a gap in its
/// line, and a note under the plot counts such points.
inline std::string to_svg(const Plot& plot) {
  const detail::Figure figure(plot);
  return detail::svg::document(figure.width(), figure.height(), plot.title, figure.markup());
}

/// Draws smaller plots under one title, two to a row.
inline std::string to_svg(const std::vector<Plot>& panels, std::string_view title) {
  namespace svg = detail::svg;
  constexpr double kMargin = 16;
  constexpr double kTop = 36;
  std::vector<detail::Figure> figures;
  double cell_width = 0;
  double cell_height = 0;
  for (const Plot& panel : panels) {
    const detail::Figure& figure = figures.emplace_back(panel, 320, 280);
    cell_width = std::max(cell_width, figure.width());
    cell_height = std::max(cell_height, figure.height());
  }
  std::string body = svg::heading(kMargin, title);
  double width = 2 * kMargin + std::ceil(svg::text_width(title, svg::kTitleFont));
  double height = kTop + kMargin;
  for (std::size_t index = 0; index < figures.size(); ++index) {
    const std::size_t row = index / 2;
    const double x = cell_width * static_cast<double>(index % 2);
    const double y = kTop + cell_height * static_cast<double>(row);
    body += svg::element("g", {{"transform", "translate(" + svg::pair(x, y) + ")"}}, figures[index].markup());
    width = std::max(width, x + cell_width);
    height = y + cell_height;
  }
  return svg::document(width, height, title, body);
}

}  // namespace attn::lab
