#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>
#include <vector>

#include "attn/lab/csv.hpp"
#include "attn/lab/plot.hpp"
#include "attn/lab/table.hpp"

namespace attn::lab {

/// Two models' predictions of the next token, at positions `first` to `last`.
struct Difference {
  std::int64_t first = 0;
  std::int64_t last = 0;
  double kl = 0;    ///< mean KL(unchanged || changed), in nats per token
  double top1 = 0;  ///< how often both find the same token likeliest
  double unchanged_perplexity = 0;
  double changed_perplexity = 0;
};

/// What `compare` finds: the difference over the whole text and by position, and each model's time.
struct Comparison : Difference {
  double unchanged_seconds = 0;
  double changed_seconds = 0;
  std::vector<Difference> by_position;
};

namespace detail {

inline nlohmann::ordered_json fields_of(const Difference& row) {
  return {{"first", row.first},
          {"last", row.last},
          {"kl", row.kl},
          {"top1", row.top1},
          {"unchanged_perplexity", row.unchanged_perplexity},
          {"changed_perplexity", row.changed_perplexity}};
}

inline nlohmann::ordered_json rows_of(const Comparison& comparison) {
  auto rows = nlohmann::ordered_json::array();
  for (const Difference& row : comparison.by_position) rows.push_back(fields_of(row));
  return rows;
}

}  // namespace detail

/// For the terminal: a row per run of positions, one for all of them, and the times.
inline std::string to_table(const Comparison& comparison) {
  using detail::svg::number;
  Table table({"positions", "KL (nats)", "top-1", "perplexity", "when changed"});
  const auto add = [&](const std::string& name, const Difference& row) {
    table.add({name, number(row.kl, 4), number(100 * row.top1, 4) + "%", number(row.unchanged_perplexity),
               number(row.changed_perplexity)});
  };
  for (const Difference& row : comparison.by_position) {
    add(std::to_string(row.first) + " - " + std::to_string(row.last), row);
  }
  add("all", comparison);
  return table.text() + "time: " + number(comparison.unchanged_seconds, 3) + " s, and " +
         number(comparison.changed_seconds, 3) + " s when changed\n";
}

/// A line per row of `by_position`, under the names of its members.
inline std::string to_csv(const Comparison& comparison) {
  return detail::rows_as_csv(detail::rows_of(comparison));
}

/// Every member, under its name.
inline std::string to_json(const Comparison& comparison) {
  nlohmann::ordered_json document = detail::fields_of(comparison);
  document["unchanged_seconds"] = comparison.unchanged_seconds;
  document["changed_seconds"] = comparison.changed_seconds;
  document["by_position"] = detail::rows_of(comparison);
  return document.dump() + '\n';
}

/// Both models' perplexity against position.
inline std::string to_svg(const Comparison& comparison, std::string title = "Perplexity by position") {
  Plot plot{std::move(title), "Position (tokens)", "Perplexity", true, {{"unchanged"}, {"changed"}}};
  for (const Difference& row : comparison.by_position) {
    const double middle = static_cast<double>(row.first + row.last) / 2;
    plot.series[0].points.push_back({middle, row.unchanged_perplexity});
    plot.series[1].points.push_back({middle, row.changed_perplexity});
  }
  return to_svg(plot);
}

}  // namespace attn::lab
