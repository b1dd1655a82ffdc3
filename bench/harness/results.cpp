#include "results.hpp"

#include <algorithm>
#include <array>
#include <cstdio>
#include <string>
#include <vector>

namespace bench {

std::string fixed(double value, int digits) {
  std::array<char, 64> text{};
  std::snprintf(text.data(), text.size(), "%.*f", digits, value);
  return text.data();
}

std::string figure(double value) {
  int digits = 0;
  for (double scaled = value; scaled > 0 && scaled < 99.95 && digits < 6; scaled *= 10) ++digits;
  return fixed(value, digits);
}

std::string percent(double share) { return fixed(100 * share, 1) + '%'; }

std::string baseline_name(const Case& subject) {
  const std::string& path = subject.baseline;
  if (path.starts_with(subject.table + '/')) return path.substr(subject.table.size() + 1);
  return path.substr(path.find('/') + 1);
}

std::vector<Verdict> verdicts(const Result& result) {
  const Targets& targets = result.source->targets;
  std::vector<Verdict> all;
  if (!result.error.empty()) return all;
  if (targets.least_share > 0) {
    all.push_back({"at least " + fixed(100 * targets.least_share, 0) + "% of the roofline",
                   percent(result.share()), result.share() >= targets.least_share});
  }
  if (targets.most_ratio > 0) {
    all.push_back({"at most " + figure(targets.most_ratio) + "x " + baseline_name(*result.source),
                   figure(result.ratio()) + 'x', result.ratio() <= targets.most_ratio});
  }
  if (targets.no_allocation)
    all.push_back({"no allocation", std::to_string(result.allocations), result.allocations == 0});
  return all;
}

std::string doubt(const Result& result, const Products& products) {
  if (!result.error.empty()) return {};
  if (result.bytes_share() > 1) {
    return "it read " + figure(result.bytes_per_second() / 1e9) + " GB/s, above the read ceiling of " +
           figure(result.bytes_ceiling / 1e9);
  }
  // A low ceiling does no harm to a case that waits for memory even so.
  if (result.on_cpu && result.flops_ceiling < products.best() &&
      result.flops_share() > result.bytes_share()) {
    return "its FMA ceiling of " + figure(result.flops_ceiling / 1e9) +
           " GFLOP/s is below a matrix product's " + figure(products.best() / 1e9);
  }
  return {};
}

std::vector<Group> groups(const Run& run) {
  std::vector<Group> all;
  for (const Result& result : run.results) {
    if (!result.error.empty()) continue;
    const auto is_its = [&](const Group& group) { return group.table == result.source->table; };
    const auto found = std::find_if(all.begin(), all.end(), is_its);
    (found == all.end() ? all.emplace_back(Group{result.source->table, {}}) : *found)
        .results.push_back(&result);
  }
  return all;
}

}  // namespace bench
