// base-bound: the least RoPE base for each length, and whether a given rotation supports that length.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "attn/lab/plot.hpp"
#include "attn/lab/read_positions.hpp"
#include "attn/lab/table.hpp"
#include "attn/position/base_bound.hpp"
#include "commands.hpp"
#include "console.hpp"
#include "inputs.hpp"
#include "outputs.hpp"

namespace {

/// A rotary size, and perhaps a rotation of that size to test.
struct BoundSubject {
  std::int64_t dim = 0;
  std::optional<attn::position::Rope> rope = {};
  double base = 0;
  std::optional<std::int64_t> layer = {};  ///< the first of a model's layers that has it
};

struct BoundRow {
  const BoundSubject* subject;
  std::int64_t length;
  std::optional<double> bound;  ///< none if no base supports the length
  std::int64_t supported;       ///< by the subject's rotation, up to `length`
};

/// A model's distinct rotations.
std::vector<BoundSubject> rotations_of(const attn::lab::PositionConfig& config, const std::string& model) {
  std::vector<BoundSubject> subjects;
  std::int64_t layer = -1;
  for (const auto& settings : config.rope) {
    ++layer;
    if (!settings || settings->axial) continue;
    const attn::position::Rope rope = settings->rope();
    const auto is_same = [&](const BoundSubject& known) {
      return known.rope->frequencies() == rope.frequencies();
    };
    if (std::none_of(subjects.begin(), subjects.end(), is_same)) {
      subjects.push_back({settings->options.dim, rope, settings->options.base, layer});
    }
  }
  if (subjects.empty()) {
    attn::detail::fail<attn::ArgumentError>(model,
                                            ": no layer has 1-D RoPE; expected a model with it, or --dim");
  }
  return subjects;
}

std::vector<std::int64_t> doubling_lengths(std::int64_t last) {
  std::vector<std::int64_t> lengths;
  for (std::int64_t length = 1024; length < last; length *= 2) lengths.push_back(length);
  lengths.push_back(last);
  return lengths;
}

/// `length` and `dim` have been checked, so the only refusal left is that no base serves.
std::optional<double> bound_if_any(std::int64_t length, std::int64_t dim) {
  try {
    return attn::position::base_lower_bound(length, dim);
  } catch (const attn::ArgumentError&) {
    return std::nullopt;
  }
}

std::vector<BoundRow> find_bounds(const std::vector<BoundSubject>& subjects,
                                  const std::vector<std::int64_t>& lengths) {
  std::vector<BoundRow> rows;
  std::map<std::pair<std::int64_t, std::int64_t>, std::optional<double>> bounds;
  ProgressLine progress;
  for (const BoundSubject& subject : subjects) {
    for (const std::int64_t length : lengths) {
      const auto [bound, is_new] = bounds.try_emplace({length, subject.dim});
      if (is_new) bound->second = bound_if_any(length, subject.dim);
      rows.push_back({&subject, length, bound->second,
                      subject.rope ? attn::position::supported_length(*subject.rope, length) : 0});
      progress("searching", std::ssize(rows), std::ssize(subjects) * std::ssize(lengths));
    }
  }
  return rows;
}

std::string base_text(double base) { return attn::lab::detail::svg::number(base, 9); }

std::string bounds_as_table(const BoundSubject& subject, const std::vector<BoundRow>& rows) {
  std::vector<std::string> header{"length", "least base"};
  if (subject.rope) header.push_back("base " + base_text(subject.base));
  attn::lab::Table table(header);
  for (const BoundRow& row : rows) {
    if (row.subject != &subject) continue;
    std::vector<std::string> cells{std::to_string(row.length), row.bound ? base_text(*row.bound) : "none"};
    if (subject.rope)
      cells.push_back(row.supported == row.length ? "holds" : attn::detail::join("fails at ", row.supported));
    table.add(cells);
  }
  const std::string layer =
      subject.layer ? attn::detail::join(", as in layer ", *subject.layer, " with any scaling") : "";
  return attn::detail::join("\n", subject.dim, " dimensions turn", layer, "\n\n", table.text());
}

Json bounds_as_json(const std::vector<BoundRow>& rows) {
  Json list = Json::array();
  for (const BoundRow& row : rows) {
    Json fields{{"length", row.length},
                {"dim", row.subject->dim},
                {"base_lower_bound", row.bound ? Json(*row.bound) : Json()}};
    if (row.subject->layer) fields["layer"] = *row.subject->layer;
    if (row.subject->rope) {
      fields["base"] = row.subject->base;
      fields["supported_length"] = row.supported;
    }
    list.push_back(fields);
  }
  return list;
}

attn::lab::Plot bounds_as_plot(const std::vector<BoundRow>& rows, const std::string& title) {
  attn::lab::Plot plot{
      .title = title, .x_label = "Length (tokens)", .y_label = "RoPE base", .log_y = true, .log_x = true};
  const auto add = [&](const std::string& name, std::int64_t length, double base) {
    auto series = std::find_if(plot.series.begin(), plot.series.end(),
                               [&](const auto& one) { return one.name == name; });
    if (series == plot.series.end()) series = plot.series.insert(series, {name});
    series->points.push_back({static_cast<double>(length), base});
  };
  for (const BoundRow& row : rows) {
    add(attn::detail::join("least, dim ", row.subject->dim), row.length, row.bound.value_or(NAN));
    if (row.subject->rope) add("base " + base_text(row.subject->base), row.length, row.subject->base);
  }
  return plot;
}

}  // namespace

void run_base_bound(const CommonFlags& common, const BaseBoundFlags& flags) {
  check_outputs(flags.outputs);
  std::vector<BoundSubject> subjects{{flags.dim}};
  std::int64_t longest = 131072;
  if (common.model) {
    const auto config = attn::lab::read_positions(model_folder(*common.model, /*weights=*/false));
    subjects = rotations_of(config, *common.model);
    if (config.max_positions > 0) longest = std::min(config.max_positions, kLongestBounded);
  } else if (flags.base) {
    subjects = {{flags.dim, attn::position::Rope{{.dim = flags.dim, .base = *flags.base}}, *flags.base}};
  }
  const auto rows = find_bounds(subjects, flags.lengths.empty() ? doubling_lengths(longest) : flags.lengths);

  const std::string title =
      "The least RoPE base for each length" + (common.model ? ": " + *common.model : "");
  if (flags.outputs.csv) write_output(*flags.outputs.csv, rows_as_csv(bounds_as_json(rows)));
  if (flags.outputs.svg) write_output(*flags.outputs.svg, attn::lab::to_svg(bounds_as_plot(rows, title)));
  if (common.json) {
    print_json({{"model", common.model ? Json(*common.model) : Json()}, {"rows", bounds_as_json(rows)}});
    return;
  }
  print(title + "\n(a base holds if a similar key is expected to outscore a random one at every distance)\n");
  for (const BoundSubject& subject : subjects) print(bounds_as_table(subject, rows));
}
