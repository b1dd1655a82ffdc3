#pragma once

#include <cmath>
#include <cstddef>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "attn/lab/blend_sweep/report.hpp"
#include "attn/lab/blend_sweep/text_sweep.hpp"

namespace attn::lab {
namespace detail {

inline Json rows_of(const std::vector<BlendTextRow>& rows) {
  constexpr Interval kNone{kUndefined, kUndefined, kUndefined};
  Json list = Json::array();
  for (const BlendTextRow& row : rows) {
    Json own;
    add_interval(own, "perplexity", row.perplexity);
    add_interval(own, "attention_deviation", row.attention_deviation.value_or(kNone));
    add_interval(own, "deviation_held", row.deviation_held.value_or(kNone));
    own["attention_deviation_by_layer"] = row.attention_deviation_by_layer;
    own["deviation_held_by_layer"] = row.deviation_held_by_layer;
    list.push_back(blend_row_fields(row, own));
  }
  return list;
}

inline Json layers_of(const BlendTextSweep& sweep) {
  Json list = Json::array();
  for (const LayerDeviation& layer : sweep.layers) {
    Json fields = {{"layer", list.size()}};
    for (const auto& [name, side] : {std::pair{"value", layer.values}, {"key", layer.keys}}) {
      fields[join(name, "_deviation")] = side.mean;
      add_interval(fields, join(name, "_with_previous"), side.with_previous);
      add_interval(fields, join(name, "_with_check_layer"), side.with_check_layer);
    }
    list.push_back(fields);
  }
  return list;
}

inline Json document_of(const BlendTextSweep& sweep) {
  const BlendTextTask& task = sweep.task;
  Json document = with_blend_settings({{"task", "text"},
                                       {"text_tokens", sweep.text_tokens},
                                       {"text_digest", sweep.text_digest},
                                       {"chunks", task.chunks},
                                       {"chunk_tokens", task.chunk_tokens},
                                       {"question_tokens", task.question_tokens},
                                       {"continuation", task.continuation},
                                       {"samples", task.samples},
                                       {"samples_overlap", sweep.samples_overlap()},
                                       {"bos", task.bos.has_value()}},
                                      sweep);
  document["rows"] = rows_of(sweep.rows);
  document["baselines"] = rows_of(sweep.baselines);
  document["layers"] = layers_of(sweep);
  return document;
}

/// One chunk has no deviation, and nor has one layer.
inline bool has_deviation(const BlendTextSweep& sweep) {
  return sweep.task.chunks > 1 && sweep.layers.size() > 1;
}

inline std::string deviation_table(const BlendTextSweep& sweep) {
  std::vector<BlendTextRow> rows = baselines_and_rows(sweep);
  std::erase_if(rows, [](const BlendTextRow& row) { return !row.deviation_held; });
  return blend_table(rows, {"attention deviation", "V deviation held %"}, [](const BlendTextRow& row) {
    return Cells{cell(row.attention_deviation, 3), cell(row.deviation_held, 1, 100)};
  });
}

inline std::string correlation_table(const BlendTextSweep& sweep) {
  const std::string checked = join(" with layer ", sweep.options.check_layer);
  Table table({"layer", "V with previous", "V" + checked, "K with previous", "K" + checked});
  for (std::size_t index = 1; index < sweep.layers.size(); ++index) {
    const auto& [values, keys] = sweep.layers[index];
    table.add({std::to_string(index), cell(values.with_previous, 2), cell(values.with_check_layer, 2),
               cell(keys.with_previous, 2), cell(keys.with_check_layer, 2)});
  }
  return table.text();
}

/// Adds a layer's point, unless it is undefined.
inline void add_layer(Series& series, std::size_t layer, const Interval& value) {
  if (std::isnan(value.mean)) return;
  series.points.push_back({static_cast<double>(layer), value.mean, value.low, value.high});
}

inline Plot correlation_plot(const BlendTextSweep& sweep) {
  const std::string checked = join(", layer ", sweep.options.check_layer);
  Plot plot{.title = "Deviation across layers",
            .x_label = "Layer",
            .y_label = "Rank correlation with another layer",
            .series = {{"V, previous"}, {"V" + checked}, {"K, previous"}, {"K" + checked}},
            .whole_x = true,
            .y_reach = {0, 1}};
  for (std::size_t layer = 0; layer < sweep.layers.size(); ++layer) {
    const auto& [values, keys] = sweep.layers[layer];
    add_layer(plot.series[0], layer, values.with_previous);
    add_layer(plot.series[1], layer, values.with_check_layer);
    add_layer(plot.series[2], layer, keys.with_previous);
    add_layer(plot.series[3], layer, keys.with_check_layer);
  }
  return plot;
}

/// Each method's numbers by layer at the share nearest the paper's 15%, beside plain reuse's.
inline Plot against_layer(const BlendTextSweep& sweep, const std::string& subject, const std::string& y_label,
                          std::vector<double> BlendTextRow::*numbers, double scale) {
  const std::vector<double>& shares = sweep.options.recompute;
  const double share = *std::min_element(shares.begin(), shares.end(), [](double a, double b) {
    const auto distance = [](double x) { return x == 0 || x == 1 ? 1 + x : std::abs(x - 0.15); };
    return distance(a) < distance(b);
  });
  Plot plot{.title = join(subject, " at ", 100 * share, "%"),
            .x_label = "Layer",
            .y_label = y_label,
            .whole_x = true,
            .y_reach = {0}};
  const auto add_line = [&](const BlendTextRow& row, Role role) {
    plot.series.push_back({row.method, {}, role});
    for (std::size_t layer = 0; layer < (row.*numbers).size(); ++layer) {
      const double value = scale * (row.*numbers)[layer];
      add_layer(plot.series.back(), layer, {value, value, value});
    }
  };
  for (const BlendTextRow& row : sweep.rows) {
    if (row.recompute == share) add_line(row, Role::Subject);
  }
  // A line's style follows its index, so this keeps the place that full prefill has in the other panels.
  plot.series.push_back({.role = Role::Backdrop});
  add_line(sweep.baselines.back(), Role::Control);
  return plot;
}

}  // namespace detail

/// For the terminal: quality and time, the paired gaps, and the measurements behind HKVD.
inline std::string to_table(const BlendTextSweep& sweep) {
  using detail::cell;
  std::string text =
      detail::blend_table(detail::baselines_and_rows(sweep),
                          {"KL (nats)", "top-1 %", "first token ms", "speed-up"}, [](const BlendRow& row) {
                            return detail::with_time({cell(row.kl, 4), cell(row.top1, 1, 100)}, row);
                          });
  text += detail::blend_gap_table(sweep.rows, "kl",
                                  "KL less a control's on the same passages (below 0 is better)", 4);
  if (!detail::has_deviation(sweep)) return text;
  return text +
         "\nDeviation from full prefill, and the recomputed tokens' part in it (means over layers)\n\n" +
         detail::deviation_table(sweep) + "\nRank correlation of the tokens' deviation between layers\n\n" +
         detail::correlation_table(sweep);
}

/// The baselines, and then the rows.
inline std::string to_csv(const BlendTextSweep& sweep) {
  return detail::rows_as_csv(detail::rows_of(detail::baselines_and_rows(sweep)));
}

/// A line for each layer: its deviation and correlations, and each row's numbers as "NAME:METHOD@SHARE".
inline std::string layers_to_csv(const BlendTextSweep& sweep) {
  detail::Json layers = detail::layers_of(sweep);
  for (const BlendTextRow& row : detail::baselines_and_rows(sweep)) {
    const std::string who = row.recompute ? detail::join(row.method, "@", *row.recompute) : row.method;
    for (std::size_t layer = 0; layer < row.attention_deviation_by_layer.size(); ++layer)
      layers[layer]["attention_deviation:" + who] = row.attention_deviation_by_layer[layer];
    for (std::size_t layer = 0; layer < row.deviation_held_by_layer.size(); ++layer)
      layers[layer]["deviation_held:" + who] = row.deviation_held_by_layer[layer];
  }
  return detail::rows_as_csv(layers);
}

/// The settings, the rows, the baselines and the layers.
inline std::string to_json(const BlendTextSweep& sweep) {
  return detail::json_line(detail::document_of(sweep));
}

/// Panels of KL, time and attention deviation against the share, and of the deviations by layer.
inline std::string to_svg(const BlendTextSweep& sweep,
                          const std::string& title = "Blending against full prefill") {
  std::vector<Plot> panels = detail::kl_and_time_plots(sweep);
  if (sweep.task.attention_deviation) {
    panels.push_back(detail::without_prefix(detail::against_share(
        sweep, "Attention deviation", "Frobenius norm, mean over layers",
        [](const BlendTextRow& row) { return row.attention_deviation.value_or(Interval()); })));
    panels.push_back(detail::against_layer(sweep, "Attention deviation", "Frobenius norm",
                                           &BlendTextRow::attention_deviation_by_layer, 1));
  }
  if (detail::has_deviation(sweep)) {
    panels.push_back(detail::correlation_plot(sweep));
    panels.push_back(detail::against_layer(sweep, "Deviation held", "V deviation in recomputed tokens (%)",
                                           &BlendTextRow::deviation_held_by_layer, 100));
  }
  return to_svg(panels, title);
}

}  // namespace attn::lab
