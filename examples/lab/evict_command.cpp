// evict: the comparison as a table, as JSON and as a plot.
#include <cstdint>
#include <string>
#include <vector>

#include "attn/lab/eviction.hpp"
#include "attn/lab/plot.hpp"
#include "attn/lab/table.hpp"
#include "commands.hpp"
#include "console.hpp"
#include "evict_report.hpp"
#include "inputs.hpp"
#include "outputs.hpp"

namespace {

namespace lab = attn::lab;
using Rows = std::vector<lab::EvictionRow>;

double mebibytes(const attn::CacheBytes& bytes) { return static_cast<double>(bytes.total()) / (1 << 20); }

double percent_held(const lab::EvictionRow& row) {
  return 100 * mebibytes(row.cache) / mebibytes(row.full_cache);
}

std::string as_table(const Rows& rows) {
  lab::Table table({"method", "keep", "KL (nats)", "95% interval", "top-1", "cache MiB", "of full"});
  for (const lab::EvictionRow& row : rows) {
    table.add({row.method, attn::detail::join(row.keep), fixed(row.kl.mean, 4),
               fixed(row.kl.low, 4) + " - " + fixed(row.kl.high, 4), fixed(100 * row.top1, 1) + "%",
               fixed(mebibytes(row.cache), 2), fixed(percent_held(row), 1) + "%"});
  }
  return table.text();
}

Json as_json(const Rows& rows) {
  Json list = Json::array();
  for (const lab::EvictionRow& row : rows) {
    list.push_back({{"method", row.method},
                    {"keep", row.keep},
                    {"kl", row.kl.mean},
                    {"kl_low", row.kl.low},
                    {"kl_high", row.kl.high},
                    {"top1", row.top1},
                    {"cache_bytes", row.cache.total()},
                    {"full_cache_bytes", row.full_cache.total()},
                    {"payload_bytes", row.cache.payload}});
  }
  return list;
}

lab::Plot as_plot(const Rows& rows, const std::string& title) {
  lab::Plot plot{title, "Cache bytes held (% of the full cache)", "KL from the full cache (nats per token)",
                 true};
  for (const lab::EvictionRow& row : rows) {
    if (plot.series.empty() || plot.series.back().name != row.method) plot.series.push_back({row.method});
    plot.series.back().points.push_back({percent_held(row), row.kl.mean, row.kl.low, row.kl.high});
  }
  return plot;
}

}  // namespace

Json report_eviction(const std::string& model_name, const std::filesystem::path& folder,
                     const CommonFlags& common, const EvictFlags& flags) {
  if (flags.svg) check_output_path("--svg", *flags.svg);
  const std::string text = input_text(common);
  const auto model = load_model(common, folder);
  const lab::Tokenizer tokenizer = load_tokenizer(folder);
  const std::vector<std::int32_t> ids = tokenizer.encode(text);
  const lab::EvictionSettings settings{.context = flags.context,
                                       .continuation = flags.continuation,
                                       .samples = flags.samples,
                                       .keep = flags.keep,
                                       .bos = bos_token(flags.bos, tokenizer, model->config()),
                                       .seed = flags.seed};
  note_if_beyond_training(model->config(), flags.context + flags.continuation);

  const Rows rows = model->compare_eviction(ids, flags, settings, ProgressLine());
  if (flags.samples == 1) note("one sample gives an interval of no width; raise --samples for a real one");
  if (flags.samples * settings.passage() > std::ssize(ids)) {
    note("the text's ", ids.size(), " tokens make the samples overlap, so the intervals are too narrow");
  }
  if (!common.json) {
    print(attn::detail::join("Evicting the KV cache of ", model_name, " after ", flags.context,
                             " tokens\n(KL from the full cache on the next ", flags.continuation, "; ",
                             flags.samples, " samples; lower is better)\n\n", as_table(rows)));
  }
  if (flags.svg) {
    const std::string title = attn::detail::join(model_name, ", ", flags.context, " tokens");
    lab::write_file(*flags.svg, lab::to_svg(as_plot(rows, title)));
    note("wrote ", *flags.svg);
  }
  return {{"model", model_name},      {"context", flags.context},        {"continuation", flags.continuation},
          {"samples", flags.samples}, {"window", flags.window},          {"sinks", flags.sinks},
          {"seed", flags.seed},       {"bos", settings.bos.has_value()}, {"backend", common.backend},
          {"rows", as_json(rows)}};
}

void run_evict(const CommonFlags& common, const EvictFlags& flags) {
  check_backend(common);
  const Json report = report_eviction(model_name(common), model_folder(model_name(common)), common, flags);
  if (common.json) print_json(report);
}
