#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "attn/lab/blend_sweep/contest.hpp"
#include "attn/lab/blend_sweep/options.hpp"
#include "attn/lab/sweep/report.hpp"

// What the blending tasks' reports share. A `Sweep` has `baselines`, `rows`, `methods` and `options`.

namespace attn::lab::detail {

template <class Sweep>
auto baselines_and_rows(const Sweep& sweep) {
  auto all = sweep.baselines;
  all.insert(all.end(), sweep.rows.begin(), sweep.rows.end());
  return all;
}

inline std::string cell(const std::optional<Interval>& interval, int decimals, double scale = 1) {
  return interval ? cell(*interval, decimals, scale) : "-";
}

/// A line for each row: its method and share, and then its `cells`.
template <class Row, class MakeCells>
std::string blend_table(const std::vector<Row>& rows, Cells header, const MakeCells& cells) {
  header.insert(header.begin(), {"method", "recompute"});
  Table table(header);
  for (const Row& row : rows) {
    Cells line = cells(row);
    line.insert(line.begin(), {row.method, row.recompute ? join(*row.recompute) : "-"});
    table.add(line);
  }
  return table.text();
}

/// Each row's gap in `measure` to each control that any has, under a heading; or nothing.
template <class Row>
std::string blend_gap_table(const std::vector<Row>& rows, const std::string& measure,
                            const std::string& heading, int decimals, double scale = 1) {
  Cells controls;
  Cells header;
  for (const Row& row : rows) {
    for (const Gap& gap : row.gaps) {
      if (gap.measure != measure || std::count(controls.begin(), controls.end(), gap.control) > 0) continue;
      controls.push_back(gap.control);
      header.push_back("minus " + gap.control);
    }
  }
  if (controls.empty()) return {};
  return join("\n", heading, "\n\n", blend_table(rows, header, [&](const Row& row) {
                Cells cells;
                for (const std::string& control : controls)
                  cells.push_back(cell(row.gap(measure, control), decimals, scale));
                return cells;
              }));
}

/// Adds the cells of the time to the first token.
inline Cells with_time(Cells cells, const BlendRow& row) {
  cells.insert(cells.end(), {cell(row.seconds, 1, 1000), cell(row.speed_up(), 2)});
  return cells;
}

/// A task's own fields amid those that every row has.
inline Json blend_row_fields(const BlendRow& row, const Json& own) {
  Json fields = {
      {"method", row.method}, {"recompute", number_or_null(row.recompute)}, {"recomputed", row.recomputed}};
  add_interval(fields, "kl", row.kl);
  add_interval(fields, "top1", row.top1);
  fields.update({{"ttft_ms", number_or_null(row.seconds, 1000)},
                 {"full_ttft_ms", number_or_null(row.full_seconds, 1000)},
                 {"speed_up", number_or_null(row.speed_up())}});
  fields.update(own);
  add_gaps(fields, row.gaps);
  fields["kl_by_sample"] = row.kl_by_sample;
  return fields;
}

/// Adds the settings that every task has to its own.
template <class Sweep>
Json with_blend_settings(Json settings, const Sweep& sweep) {
  const BlendSweepOptions& options = sweep.options;
  settings.update({{"recompute", options.recompute},
                   {"check_layer", options.check_layer},
                   {"lead_tokens", options.lead},
                   {"store", options.store.empty() ? Json() : Json(options.store.string())},
                   {"seed", options.seed},
                   {"timing", options.timing}});
  Json& list = settings["methods"] = Json::array();
  for (const BlendMethodInfo& method : sweep.methods)
    list.push_back({{"name", method.name}, {"control", method.is_control}, {"gradual", method.is_gradual}});
  return settings;
}

/// `value(row)`, an interval, against the share: a line for each method, and a level one for each baseline.
template <class Sweep, class Value>
Plot against_share(const Sweep& sweep, const std::string& title, const std::string& y_label,
                   const Value& value) {
  Plot plot{.title = title, .x_label = "Tokens recomputed (%)", .y_label = y_label, .y_reach = {0}};
  for (const auto& row : sweep.rows) {
    if (plot.series.empty() || plot.series.back().name != row.method) plot.series.push_back({row.method});
    const Interval own = value(row);
    plot.series.back().points.push_back({100 * row.recompute.value_or(0), own.mean, own.low, own.high});
  }
  const std::vector<double>& shares = sweep.options.recompute;
  const double widest = *std::max_element(shares.begin(), shares.end());
  for (const auto& row : sweep.baselines) {
    const double level = value(row).mean;
    plot.series.push_back(
        {row.method, {{0, level}, {widest > 0 ? 100 * widest : 100, level}}, Role::Control});
  }
  // A line's style follows its index, so the one that some panels leave out comes last.
  std::stable_partition(plot.series.begin(), plot.series.end(),
                        [](const Series& series) { return series.name != kPrefixCaching; });
  return plot;
}

/// For a measure in which prefix caching, being exact, would only hide full prefill's line.
inline Plot without_prefix(Plot plot) {
  std::erase_if(plot.series, [](const Series& series) { return series.name == kPrefixCaching; });
  return plot;
}

/// KL against the share, and time if it was measured.
template <class Sweep>
std::vector<Plot> kl_and_time_plots(const Sweep& sweep) {
  std::vector<Plot> panels{without_prefix(against_share(
      sweep, "Distance from full prefill", "KL (nats/token)", [](const BlendRow& row) { return row.kl; }))};
  if (!sweep.options.timing) return panels;
  panels.push_back(against_share(sweep, "Time to first token", "Median (ms)", [](const BlendRow& row) {
    const double milliseconds = 1000 * row.seconds.value_or(0);
    return Interval{milliseconds, milliseconds, milliseconds};
  }));
  return panels;
}

}  // namespace attn::lab::detail
