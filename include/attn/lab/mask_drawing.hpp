#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "attn/lab/files.hpp"
#include "attn/lab/mask_survey.hpp"
#include "attn/lab/plot/svg.hpp"
#include "attn/lab/table.hpp"

namespace attn::lab {

namespace detail {

inline std::string percent_of(double share) { return svg::number(100 * share, 4) + "%"; }

/// Lays a mask out as a grid of shaded cells, and draws it.
class MaskFigure {
 public:
  explicit MaskFigure(const MaskSurvey& survey)
      : survey_(survey),
        grid_(survey.grid),
        cell_width_(cell_size(survey.grid.keys)),
        cell_height_(cell_size(survey.grid.queries)) {}

  std::string document(std::string_view title) const {
    const std::string summary =
        attn::detail::join(survey_.allowed, " of ", grid_.queries.tokens, " x ", grid_.keys.tokens,
                           " pairs allowed: ", percent_of(survey_.density()));
    const double width = std::ceil(std::max({right() + 170, kLeft + svg::text_width(title, svg::kTitleFont),
                                             kLeft + svg::text_width(summary, svg::kFont)}));
    const double height = std::max(bottom() + 60, kTop + 200);
    return svg::document(
        width, height, title,
        svg::heading(kLeft, title) + svg::text(kLeft, 54, "start", summary) + cells() + axes() + legend());
  }

 private:
  static constexpr double kLeft = 96;
  static constexpr double kTop = 70;

  struct Run {
    std::int64_t start;
    std::int64_t length;
  };

  struct Shade {
    std::string_view colour;
    std::string_view meaning;
  };

  // The lightest blue is still plain to see, so that one allowed pair in a cell shows.
  static constexpr std::array<Shade, 7> kShades = {{{"#FFFFFF", "hidden"},
                                                    {"#BBD9EE", "up to 5%"},
                                                    {"#95C3E3", "up to 25%"},
                                                    {"#6CABD5", "up to 50%"},
                                                    {"#4391C5", "up to 75%"},
                                                    {"#1C77B2", "under 100%"},
                                                    {"#004F80", "allowed"}}};

  /// Whole pixels, so that no seams show between cells.
  static double cell_size(const MaskAxis& axis) {
    return static_cast<double>(std::min<std::int64_t>(512 / axis.cells(), 40));
  }

  double right() const { return kLeft + cell_width_ * static_cast<double>(grid_.keys.cells()); }
  double bottom() const { return kTop + cell_height_ * static_cast<double>(grid_.queries.cells()); }
  bool is_exact() const { return grid_.queries.cell_tokens() * grid_.keys.cell_tokens() == 1; }

  std::size_t shade(std::int64_t row, std::int64_t column) const {
    const std::int64_t allowed = grid_.cells(row, column);
    const std::int64_t pairs = grid_.queries.tokens_in(row) * grid_.keys.tokens_in(column);
    if (allowed == 0) return 0;
    if (allowed == pairs) return kShades.size() - 1;
    return 20 * allowed <= pairs ? 1
                                 : 1 + static_cast<std::size_t>(attn::detail::ceil_div(4 * allowed, pairs));
  }

  /// One stroke for each run of cells of a shade, or a dashed one for many that are evenly spaced.
  static std::string strokes(const std::vector<Run>& runs, std::string_view colour) {
    constexpr std::size_t kFewestDashes = 6;
    const auto stroke = [](std::int64_t from, std::int64_t to) {
      return attn::detail::join("M", from, ",.5H", to);
    };
    std::string markup;
    std::string plain;
    for (std::size_t first = 0; first < runs.size();) {
      std::size_t end = first + 1;
      const std::int64_t period = end < runs.size() ? runs[end].start - runs[first].start : 0;
      const std::int64_t length = runs[first].length;
      while (end < runs.size() && runs[end].length == length &&
             runs[end].start - runs[end - 1].start == period)
        ++end;
      if (end - first < kFewestDashes) {
        plain += stroke(runs[first].start, runs[first].start + length);
        ++first;
      } else {
        markup +=
            svg::element("path", {{"d", stroke(runs[first].start, runs[end - 1].start + length)},
                                  {"stroke", colour},
                                  {"stroke-dasharray", attn::detail::join(length, ",", period - length)}});
        first = end;
      }
    }
    return plain.empty() ? markup : markup + svg::element("path", {{"d", plain}, {"stroke", colour}});
  }

  std::string row_markup(std::int64_t row) const {
    std::array<std::vector<Run>, kShades.size()> runs;
    for (std::int64_t first = 0, end = 0; first < grid_.keys.cells(); first = end) {
      while (end < grid_.keys.cells() && shade(row, end) == shade(row, first)) ++end;
      runs[shade(row, first)].push_back({first, end - first});
    }
    std::string markup;
    for (std::size_t i = 1; i < runs.size(); ++i) markup += strokes(runs[i], kShades[i].colour);
    return markup;
  }

  /// Equal rows are written once.
  std::string cells() const {
    std::map<std::string, std::string> names;
    std::string definitions;
    std::string uses;
    for (std::int64_t row = 0; row < grid_.queries.cells(); ++row) {
      const auto [known, is_new] = names.try_emplace(row_markup(row), attn::detail::join("r", row));
      if (is_new) definitions += svg::element("g", {{"id", known->second}}, known->first);
      uses += svg::element("use", {{"href", "#" + known->second}, {"y", static_cast<double>(row)}});
    }
    const std::string place =
        "translate(" + svg::pair(kLeft, kTop) + ")scale(" + svg::pair(cell_width_, cell_height_) + ")";
    return svg::element("defs", {}, definitions) +
           svg::element("g", {{"transform", place}, {"shape-rendering", "crispEdges"}}, uses);
  }

  /// Calls `mark(pixels from the axis's start, label)` for about eight tokens.
  template <class Mark>
  static void for_each_tick(const MaskAxis& axis, const Mark& mark) {
    const auto step = static_cast<std::int64_t>(
        std::bit_ceil(static_cast<std::uint64_t>(attn::detail::ceil_div(axis.tokens, 8))));
    for (std::int64_t token = 0; token < axis.tokens; token += step) {
      const double cells = (static_cast<double>(token) + 0.5) / static_cast<double>(axis.cell_tokens());
      mark(cells * cell_size(axis), std::to_string(axis.first_position + token));
    }
  }

  std::string axes() const {
    std::string lines = "M" + svg::pair(kLeft - 0.5, kTop - 0.5) + "H" + svg::number(right() + 0.5) + "V" +
                        svg::number(bottom() + 0.5) + "H" + svg::number(kLeft - 0.5) + "z";
    std::string labels = svg::text((kLeft + right()) / 2, bottom() + 44, "middle", "Key position");
    labels += svg::element("g", {{"transform", "rotate(-90)"}},
                           svg::text(-(kTop + bottom()) / 2, 24, "middle", "Query position"));
    for_each_tick(grid_.keys, [&](double offset, const std::string& label) {
      lines += "M" + svg::pair(kLeft + offset, bottom()) + "v5";
      labels += svg::text(kLeft + offset, bottom() + 19, "middle", label);
    });
    for_each_tick(grid_.queries, [&](double offset, const std::string& label) {
      lines += "M" + svg::pair(kLeft, kTop + offset) + "h-5";
      labels += svg::text(kLeft - 8, kTop + offset + 4.5, "end", label);
    });
    return grid() + svg::element("path", {{"d", lines}, {"stroke", "#555555"}, {"fill", "none"}}) + labels;
  }

  /// Lines between the cells, if they are large enough to count.
  std::string grid() const {
    if (std::min(cell_width_, cell_height_) < 8) return "";
    std::string lines;
    for (std::int64_t column = 1; column < grid_.keys.cells(); ++column) {
      lines += "M" + svg::pair(kLeft + cell_width_ * static_cast<double>(column), kTop) + "V" +
               svg::number(bottom());
    }
    for (std::int64_t row = 1; row < grid_.queries.cells(); ++row) {
      lines +=
          "M" + svg::pair(kLeft, kTop + cell_height_ * static_cast<double>(row)) + "H" + svg::number(right());
    }
    return svg::element("path",
                        {{"d", lines}, {"stroke", "#D0D0D0"}, {"stroke-width", 0.6}, {"fill", "none"}});
  }

  std::string legend() const {
    const double x = right() + 20;
    double y = kTop;
    std::string markup;
    for (std::size_t i = kShades.size(); i-- > 0;) {
      if (is_exact() && i != 0 && i != kShades.size() - 1) continue;
      markup += svg::element("rect", {{"x", x},
                                      {"y", y},
                                      {"width", 14},
                                      {"height", 14},
                                      {"fill", kShades[i].colour},
                                      {"stroke", "#555555"}});
      markup += svg::text(x + 22, y + 12, "start", kShades[i].meaning);
      y += 22;
    }
    if (is_exact()) return markup;
    return markup + svg::text(x, y + 16, "start",
                              attn::detail::join("cells of ", grid_.queries.cell_tokens(), " x ",
                                                 grid_.keys.cell_tokens()));
  }

  const MaskSurvey& survey_;
  const MaskGrid& grid_;
  double cell_width_;
  double cell_height_;
};

}  // namespace detail

/// For the terminal: the allowed pairs, and the shares of the tiles.
inline std::string to_table(const MaskSurvey& survey) {
  const auto share = [&](std::int64_t tiles) { return detail::percent_of(survey.share_of_tiles(tiles)); };
  Table table({"allowed pairs", "density", "tile", "empty", "partial", "full", "skipped"});
  table.add({std::to_string(survey.allowed), detail::percent_of(survey.density()),
             std::to_string(survey.tile), share(survey.empty_tiles), share(survey.partial_tiles),
             share(survey.full_tiles), share(survey.skipped_tiles)});
  return table.text();
}

/// A line per row of cells: '#' where all pairs are allowed, '.' where none is, and else '+'.
inline std::string to_text(const MaskSurvey& survey) {
  std::string lines;
  for (std::int64_t row = 0; row < survey.grid.queries.cells(); ++row) {
    for (std::int64_t column = 0; column < survey.grid.keys.cells(); ++column) {
      const std::int64_t allowed = survey.grid.cells(row, column);
      const bool is_full = allowed == survey.grid.queries.tokens_in(row) * survey.grid.keys.tokens_in(column);
      lines += allowed == 0 ? '.' : (is_full ? '#' : '+');
    }
    lines += '\n';
  }
  return lines;
}

/// A self-contained SVG document. Beyond 256 tokens, a cell's shade is its share of allowed pairs.
inline std::string to_svg(const MaskSurvey& survey, std::string_view title = "Mask") {
  return detail::MaskFigure(survey).document(title);
}

/// Draws any mask into an SVG file, and returns its counts.
template <Mask M>
MaskSurvey draw_mask(const M& mask, const MaskSurveyOptions& options, const std::filesystem::path& svg_file,
                     std::string_view title = "Mask") {
  MaskSurvey survey = survey_mask(mask, options);
  write_file(svg_file, to_svg(survey, title));
  return survey;
}

}  // namespace attn::lab
