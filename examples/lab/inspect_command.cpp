// inspect: each head's entropy, sparsity, distance profile and heat map, as a table, CSV, JSON and a page.
#include "inspect_command.hpp"

#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <string>
#include <vector>

#include "attn/lab/table.hpp"
#include "console.hpp"
#include "head_measures.hpp"
#include "inspect_page.hpp"
#include "layer_reading.hpp"
#include "outputs.hpp"

namespace {

namespace lab = attn::lab;
using attn::detail::join;

/// The measures that are one number a head.
Json head_figures(const HeadMeasures& found, std::int64_t head, const std::vector<double>& thresholds) {
  const std::int64_t tokens = found.entropy.extent(2);
  const float* const entropy = &found.entropy(0, head, 0);
  // The first two buckets are distances 0 and 1 alone.
  Json figures{{"entropy", std::accumulate(entropy, entropy + tokens, 0.0) / static_cast<double>(tokens)},
               {"mean_distance", found.mean_distance(head)},
               {"first_token", found.first_token(head)},
               {"own_token", found.distance_mass(0, head, 0)},
               {"previous_token", found.distance_mass(0, head, 1)},
               {"mask_density", found.mask_density(0, head)}};
  for (std::size_t i = 0; i < thresholds.size(); ++i)
    figures[join("sparsity_", thresholds[i])] = found.sparsity(0, head, i);
  for (std::size_t i = 0; i < thresholds.size(); ++i)
    figures[join("allowed_sparsity_", thresholds[i])] = found.allowed_sparsity(0, head, i);
  return figures;
}

/// A bucket that the mask hides whole has no mean weight.
void add_distance_profile(const HeadMeasures& found, std::int64_t head, Json& row) {
  for (std::int64_t bucket = 0; bucket < found.distance_mass.extent(2); ++bucket) {
    const bool has_pairs = found.distance_pairs(0, head, bucket) > 0;
    row["distance_mass"].push_back(found.distance_mass(0, head, bucket));
    row["distance_weight"].push_back(has_pairs ? Json(found.distance_profile(0, head, bucket)) : Json());
  }
}

Json mean_figures(const std::vector<Json>& all) {
  Json mean;
  for (const auto& figure : all.front().items()) {
    double sum = 0;
    for (const Json& one : all) sum += one[figure.key()].get<double>();
    mean[figure.key()] = sum / static_cast<double>(all.size());
  }
  return mean;
}

Json distance_buckets(const std::vector<std::int64_t>& starts, std::int64_t tokens) {
  Json buckets;
  for (std::size_t i = 0; i < starts.size(); ++i)
    buckets.push_back({{"first", starts[i]}, {"last", (i + 1 < starts.size() ? starts[i + 1] : tokens) - 1}});
  return buckets;
}

std::string sparsity_table(const Json& report) {
  std::vector<std::string> header{"layer"};
  std::vector<std::string> shares;
  for (const bool is_allowed : {false, true}) {
    for (const double threshold : report["thresholds"]) {
      header.push_back(join(is_allowed ? "allowed <" : "all <", threshold));
      shares.push_back(join(is_allowed ? "allowed_" : "", "sparsity_", threshold));
    }
  }
  shares.emplace_back("first_token");
  header.insert(header.end(), {"first", "entropy", "distance"});
  lab::Table table(header);
  const auto add = [&](const std::string& name, const Json& figures) {
    std::vector<std::string> cells{name};
    for (const std::string& key : shares) cells.push_back(fixed(100 * figures[key].get<double>(), 1) + "%");
    cells.insert(cells.end(), {fixed(figures["entropy"], 2), fixed(figures["mean_distance"], 1)});
    table.add(cells);
  };
  for (const Json& layer : report["layers"]) add(layer["layer"].dump(), layer);
  add("mean", report["mean"]);
  return table.text();
}

}  // namespace

void run_inspect(const CommonFlags& common, const InspectFlags& flags) {
  check_backend(common);
  check_outputs({{"--html", flags.html}, {"--csv", flags.csv}}, {{"--text", common.text}});
  const LayerReading reading("inspect", common, flags, {.context = InspectFlags::kContext});
  const lab::ModelConfig& config = reading.config();

  attn::analysis::Request<> request{.distances = attn::analysis::doubling_distances(reading.tokens())};
  std::optional<InspectPage> page;
  if (flags.html) request.heat_map = page.emplace(reading.tokenizer(), reading.ids(), flags.cells).heat_map();

  Json rows;
  Json layers;
  std::vector<Json> of_layers;
  reading.run([&](const lab::LayerInputs<>& inputs) {
    const HeadMeasures found = measure_heads(common.threads, inputs, request);
    std::vector<Json> of_heads;
    for (std::int64_t head = 0; head < config.heads; ++head) {
      rows.push_back({{"layer", inputs.layer}, {"head", head}});
      rows.back().update(of_heads.emplace_back(head_figures(found, head, request.thresholds)));
      add_distance_profile(found, head, rows.back());
    }
    const auto window = window_within(config, inputs.layer, reading.tokens());
    layers.push_back({{"layer", inputs.layer}, {"window", window ? Json(*window) : Json()}});
    layers.back().update(of_layers.emplace_back(mean_figures(of_heads)));
    if (page) page->add_maps(found.heat_map);
  });

  Json report = reading.settings();
  report.update({{"heads", config.heads},
                 {"thresholds", request.thresholds},
                 {"distances", distance_buckets(request.distances, reading.tokens())},
                 {"mean", mean_figures(of_layers)},
                 {"layers", layers},
                 {"rows", rows}});
  OutputFiles files;
  if (page) files.add(flags.html, page->html(report));
  files.add(flags.csv, rows_as_csv(rows));
  if (common.json) {
    files.write();
    return print_json(report);
  }
  files.write(join("Sparsity of attention in ", lab::printable_line(model_name(common)), " over ",
                   reading.tokens(),
                   " tokens, as means over heads\n(weights below each threshold, among all pairs and those "
                   "that the mask allows;\nthe first token's weight; entropy in nats; mean distance in "
                   "tokens)\n\n",
                   sparsity_table(report)));
  if (!page) note("--html FILE writes a page with each head's heat map");
}
