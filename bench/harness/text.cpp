// The comparison that ends a run.
#include <algorithm>
#include <string>
#include <vector>

#include "attn/lab/printable.hpp"
#include "attn/lab/table.hpp"
#include "results.hpp"

namespace bench {
namespace text {

using attn::lab::printable_line;
using attn::lab::Table;

std::string comparison(const Group& group, const Products& products) {
  const auto is_cached = [](const Result* result) { return result->cache_bytes > 0; };
  const bool has_caches = std::any_of(group.results.begin(), group.results.end(), is_cached);
  std::vector<std::string> header{group.table, "shape", "ms",   "GFLOP/s", "GB/s",
                                  "roofline",  "of",    "time", "against"};
  if (has_caches) header.emplace_back("cache MiB");
  Table table(header);
  for (const Result* result : group.results) {
    std::vector<std::string> row{result->source->name,
                                 result->shape,
                                 figure(result->seconds * 1e3),
                                 result->cost.flops > 0 ? figure(result->flops_per_second() / 1e9) : "",
                                 figure(result->bytes_per_second() / 1e9),
                                 (doubt(*result, products).empty() ? "" : "?") + percent(result->share()),
                                 result->flops_share() > result->bytes_share() ? "FMA" : "read",
                                 result->has_baseline() ? figure(result->ratio()) + 'x' : "",
                                 baseline_name(*result->source)};
    if (has_caches)
      row.push_back(is_cached(result) ? figure(static_cast<double>(result->cache_bytes) / 0x1p20) : "");
    table.add(row);
  }
  return table.text();
}

std::string targets(const Run& run) {
  Table table({"targets", "target", "measured", "verdict"});
  int count = 0;
  int met = 0;
  for (const Result& result : run.results) {
    for (const Verdict& verdict : verdicts(result)) {
      const bool is_doubted = result.source->targets.least_share > 0 && !doubt(result, run.products).empty();
      const char* const word = verdict.is_met ? "met" : "MISSED";
      table.add({result.source->path(), verdict.target, verdict.measured, is_doubted ? "mismeasured" : word});
      ++count;
      met += verdict.is_met && !is_doubted ? 1 : 0;
    }
  }
  if (count == 0) return {};
  return table.text() + std::to_string(met) + " of " + std::to_string(count) + " met\n\n";
}

std::string remarks(const Run& run) {
  std::string lines;
  if (const Products& best = run.products; best.best() > 0) {
    lines += "Best fp32 matrix product: Cpu::matmul " + figure(best.attn / 1e9) + " and Eigen " +
             figure(best.eigen / 1e9) + " GFLOP/s, under an FMA ceiling of " + figure(best.ceiling / 1e9) +
             (best.ceiling < best.best() ? ", which is mismeasured\n" : "\n");
  }
  for (const std::string& note : notes()) lines += printable_line(note) + '\n';
  for (const Result& result : run.results) {
    const std::string reason = doubt(result, run.products);
    if (!reason.empty())
      lines += printable_line("? " + result.source->path() + " is mismeasured: " + reason) + '\n';
  }
  for (const Result& result : run.results) {
    if (!result.error.empty())
      lines += printable_line("FAILED " + result.source->path() + ": " + result.error) + '\n';
  }
  return lines;
}

}  // namespace text

std::string to_text(const Run& run) {
  std::string lines =
      '\n' + text::printable_line(run.machine) +
      "\nShapes are heads/KV heads, queries x keys and dim, in fp32 unless a name says otherwise.\n\n";
  for (const Group& group : groups(run)) lines += text::comparison(group, run.products) + '\n';
  return lines + text::targets(run) + text::remarks(run);
}

}  // namespace bench
