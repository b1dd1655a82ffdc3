#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "attn/lab/csv.hpp"
#include "attn/lab/method_names.hpp"
#include "attn/lab/plot.hpp"
#include "attn/lab/sweep/json_lines.hpp"
#include "attn/lab/sweep/options.hpp"
#include "attn/lab/table.hpp"

// What the tasks' reports share.

namespace attn::lab::detail {

using Cells = std::vector<std::string>;

/// A table's cell: "-" for what was not measured.
inline std::string cell(std::optional<double> value, int decimals, double scale = 1) {
  if (!value || std::isnan(*value)) return "-";
  std::array<char, 400> text{};
  char* const first = text.data();
  return {first,
          std::to_chars(first, first + text.size(), *value * scale, std::chars_format::fixed, decimals).ptr};
}

inline std::string cell(const Interval& interval, int decimals, double scale = 1) {
  if (std::isnan(interval.mean)) return "-";
  return join(cell(interval.mean, decimals, scale), " [", cell(interval.low, decimals, scale), ", ",
              cell(interval.high, decimals, scale), "]");
}

inline std::optional<double> tokens_per_second(const SweepRow& row) {
  return row.decode_seconds ? std::optional(1 / *row.decode_seconds) : std::nullopt;
}

inline double mebibytes(const CacheBytes& bytes) { return static_cast<double>(bytes.total()) / (1 << 20); }

/// A line for each row: its method and budget, and then its `cells`.
template <class Row, class MakeCells>
std::string table_of(const std::vector<Row>& rows, Cells header, const MakeCells& cells) {
  header.insert(header.begin(), {"method", "keep"});
  Table table(header);
  for (const Row& row : rows) {
    Cells line = cells(row);
    line.insert(line.begin(), {row.method, join(row.keep)});
    table.add(line);
  }
  return table.text();
}

/// Each method's gap in `measure` to each of `controls` that any has, under a heading; or nothing.
template <class Row>
std::string gap_table(std::vector<Row> rows, const std::string& measure, const std::string& heading,
                      int decimals, double scale, bool from_full) {
  std::erase_if(rows, [](const Row& row) { return row.is_control; });
  Cells controls;
  for (const Row& row : rows) {
    for (const Gap& gap : row.gaps) {
      const bool is_new = std::find(controls.begin(), controls.end(), gap.control) == controls.end();
      if (is_new && (from_full || gap.control != kFullCache)) controls.push_back(gap.control);
    }
  }
  if (controls.empty()) return {};
  Cells header;
  for (const std::string& control : controls) header.push_back("minus " + control);
  bool has_mark = false;
  const std::string table = table_of(rows, header, [&](const Row& row) {
    Cells cells;
    for (const std::string& control : controls) {
      const auto gap = std::find_if(row.gaps.begin(), row.gaps.end(), [&](const Gap& known) {
        return known.measure == measure && known.control == control;
      });
      const bool is_marked = gap != row.gaps.end() && !gap->is_at_equal_bytes && control != kFullCache;
      has_mark = has_mark || is_marked;
      cells.push_back(
          gap == row.gaps.end() ? "-" : join(is_marked ? "* " : "", cell(gap->difference, decimals, scale)));
    }
    return cells;
  });
  return join("\n", heading, "\n\n", table,
              has_mark ? "\n* Not at equal bytes: the two differ by more than 5%.\n" : "");
}

inline Json number_or_null(std::optional<double> value, double scale = 1) {
  return value ? Json(*value * scale) : Json();
}

inline void add_interval(Json& fields, const std::string& name, const Interval& interval) {
  fields[name] = interval.mean;
  fields[name + "_low"] = interval.low;
  fields[name + "_high"] = interval.high;
}

inline void add_gaps(Json& fields, const std::vector<Gap>& gaps) {
  for (const Gap& gap : gaps) add_interval(fields, gap.measure + "_minus_" + gap.control, gap.difference);
}

/// A task's own fields amid those that every row has.
inline Json row_fields(const SweepRow& row, const Json& own) {
  Json fields = {{"method", row.method}, {"keep", row.keep}, {"control", row.is_control}};
  fields.update(own);
  fields.update({{"cache_bytes", row.cache.total()},
                 {"full_cache_bytes", row.full_cache.total()},
                 {"payload_bytes", row.cache.payload},
                 {"eviction_ms", number_or_null(row.eviction_seconds, 1000)},
                 {"decode_tokens_per_second", number_or_null(tokens_per_second(row))}});
  add_gaps(fields, row.gaps);
  return fields;
}

template <class Row>
bool crowds_linear_axis(const std::vector<Row>& rows) {
  return std::any_of(rows.begin(), rows.end(), [](const Row& row) { return row.share_held() < 0.08; });
}

/// A measure against the bytes held: a line for each method, and then one for each control.
template <class Row>
Plot against_bytes(const std::vector<Row>& rows, Interval Row::*measure, double scale) {
  Plot plot{.log_x = crowds_linear_axis(rows)};
  plot.x_label =
      join("Bytes held (% of the full ", svg::number(mebibytes(rows.front().full_cache), 3), " MiB)");
  for (const Row& row : rows) {
    if (plot.series.empty() || plot.series.back().name != row.method) {
      const bool is_shared = row.is_control && !row.method.starts_with(kControlPrefix);
      plot.series.push_back({row.method, {}, is_shared ? Role::Control : Role::Subject});
    }
    const Interval& value = row.*measure;
    plot.series.back().points.push_back(
        {100 * row.share_held(), scale * value.mean, scale * value.low, scale * value.high});
  }
  std::stable_partition(plot.series.begin(), plot.series.end(),
                        [](const Series& series) { return series.role == Role::Subject; });
  return plot;
}

/// More lines with bars than a reader can follow are shared out among copies of the plot. Each copy keeps the
/// controls, and the other lines as a backdrop.
inline std::vector<Plot> untangled(const Plot& plot, std::size_t most_subjects) {
  const auto subjects = static_cast<std::size_t>(
      std::count_if(plot.series.begin(), plot.series.end(),
                    [](const Series& series) { return series.role == Role::Subject; }));
  if (subjects <= most_subjects) return {plot};
  const std::size_t pairs = (subjects + 7) / 8;
  std::vector<Plot> panels(2 * pairs, plot);
  for (std::size_t panel = 0; panel < panels.size(); ++panel) {
    for (std::size_t line = 0; line < subjects; ++line) {
      if (line * panels.size() / subjects != panel) panels[panel].series[line].role = Role::Backdrop;
    }
  }
  return panels;
}

}  // namespace attn::lab::detail
