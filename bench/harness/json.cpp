// A run's figures for other programs.
#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include "attn/lab/plot/svg.hpp"
#include "attn/lab/printable.hpp"
#include "results.hpp"

namespace bench {
namespace json {

std::string value(const std::string& text) {
  std::string quoted(1, '"');
  for (const char byte : attn::lab::printable_line(text)) {
    if (byte == '"' || byte == '\\') quoted += '\\';
    quoted += byte;
  }
  return quoted + '"';
}

std::string value(double number) {
  return std::isfinite(number) ? attn::lab::detail::svg::number(number, 15) : "null";
}
std::string value(std::int64_t number) { return std::to_string(number); }
std::string value(bool truth) { return truth ? "true" : "false"; }

template <class T>
std::string field(const char* name, const T& content) {
  return value(std::string(name)) + ": " + value(content);
}

std::string joined(const std::vector<std::string>& items, const char* between = ", ") {
  std::string all;
  for (const std::string& item : items) all.append(all.empty() ? "" : between).append(item);
  return all;
}

std::string object(const std::vector<std::string>& fields) { return '{' + joined(fields) + '}'; }

std::string of(const Result& result, const Products& products) {
  const std::string name = field("name", result.source->path());
  if (!result.error.empty()) return object({name, field("error", result.error)});
  std::vector<std::string> targets;
  for (const Verdict& verdict : verdicts(result)) {
    targets.push_back(object({field("target", verdict.target), field("met", verdict.is_met)}));
  }
  std::vector<std::string> fields{name,
                                  field("shape", result.shape),
                                  field("seconds", result.seconds),
                                  field("rounds", std::int64_t{result.rounds}),
                                  field("flops", result.cost.flops),
                                  field("bytes", result.cost.bytes),
                                  field("flops_per_second", result.flops_per_second()),
                                  field("bytes_per_second", result.bytes_per_second()),
                                  field("flops_ceiling", result.flops_ceiling),
                                  field("bytes_ceiling", result.bytes_ceiling),
                                  field("roofline_share", result.share()),
                                  field("mismeasured", !doubt(result, products).empty()),
                                  field("allocations", result.allocations),
                                  field("scratch_bytes", result.scratch_bytes),
                                  field("cache_bytes", result.cache_bytes),
                                  "\"targets\": [" + joined(targets) + ']'};
  if (result.has_baseline()) {
    fields.push_back(field("baseline", result.source->baseline));
    fields.push_back(field("baseline_seconds", result.baseline_seconds));
  }
  return object(fields);
}

}  // namespace json

std::string to_json(const Run& run) {
  using json::field;
  std::vector<std::string> results;
  results.reserve(run.results.size());
  for (const Result& result : run.results) results.push_back(json::of(result, run.products));
  return json::object({field("machine", run.machine), field("quick", run.is_quick),
                       field("matmul_flops_per_second", run.products.attn),
                       field("eigen_flops_per_second", run.products.eigen),
                       "\"cases\": [\n  " + json::joined(results, ",\n  ") + "\n]"}) +
         '\n';
}

}  // namespace bench
