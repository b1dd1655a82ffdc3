#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "attn/core/error.hpp"
#include "attn/testing/report.hpp"
#include "attn/testing/subject.hpp"
#include "attn/testing/tiles.hpp"
#include "attn/testing/trials.hpp"

namespace attn::detail::checking {

/// Runs the four checks on a subject, and names the likely cause of each failure.
class Examination {
  using Check = testing::Check;

 public:
  Examination(Subject& subject, const testing::Options& options) : subject_(subject), options_(options) {}

  testing::Report run() && {
    const std::vector<Trial> all = trials(options_);
    const auto on_sites = [](auto check) {
      return [check](const Trial&, const Sites& sites) { return check(sites); };
    };
    const bool accepted =
        apply(Check::Classify, all, on_sites(check_classify)) &&
        (options_.reads_indices || apply(Check::Positions, all, on_sites(check_positions))) &&
        apply(Check::Reference, all,
              [this](const Trial& trial, const Sites& sites) { return against_reference(trial, sites); });
    if (accepted)
      apply(Check::Decode, steps(),
            [this](const Trial& step, const Sites& sites) { return against_prefill(step, sites); });
    return testing::Report(std::move(failures_));
  }

 private:
  /// Records a check's first failure. False if a call was refused, as the later checks' would be too.
  bool apply(Check check, const std::vector<Trial>& all,
             const std::function<Finding(const Trial&, const Sites&)>& find) {
    for (const Trial& trial : all) {
      try {
        Finding found = subject_.with_sites(trial, [&](const Sites& sites) { return find(trial, sites); });
        if (!found) continue;
        found->where = join("with ", trial.text(), ", ", found->where);
        failures_.push_back(*std::move(found));
        return true;
      } catch (const ShapeError& error) {
        return refused(check, trial, error);
      } catch (const ArgumentError& error) {
        return refused(check, trial, error);
      }
    }
    return true;
  }

  bool refused(Check check, const Trial& trial, const Error& error) {
    failures_.push_back(
        {check == Check::Decode ? check : Check::Reference,
         join("the call with ", trial.text(), " was refused: ", error.what()),
         "a parameter is wrong, or the policy is for other sizes: set batch, heads, kv_heads, dim, "
         "tokens or queries in the Options"});
    return false;
  }

  Finding against_reference(const Trial& trial, const Sites& sites) const {
    const Outcome exact = subject_.exact(trial);
    const auto where =
        subject_.allowance(trial, sites, exact, false).mismatch(subject_.run(trial), exact, "the reference");
    if (!where) return {};
    if (std::all_of(exact.out.begin(), exact.out.end(), [](double x) { return std::isfinite(x); })) {
      return testing::Failure{
          Check::Reference, *where,
          cause(
              Check::Reference,
              "the policy is not a pure function of its arguments, or bind() returns a view of a temporary "
              "(see "
              "attn::lend), or the host twin differs, or a modifier jumps or cancels large terms in float")};
    }
    if (Finding found = find_bad_score(sites)) return found;
    return testing::Failure{Check::Reference, *where,
                            "a modifier or a rotation's angle gives NaN or infinity"};
  }

  /// Decoding early and late in the text, with a long append between.
  std::vector<Trial> steps() const {
    const std::int64_t tokens = options_.tokens;
    if (options_.queries > 0) return {{options_.queries, tokens}};
    std::vector<Trial> all;
    for (const std::int64_t keys : {kChunkTokens, kChunkTokens + 1, tokens - 1, tokens}) {
      if (keys <= tokens && keys > (all.empty() ? 0 : all.back().keys)) all.push_back({1, keys});
    }
    return all;
  }

  /// A step equals the last rows of an uncached call on the same keys. Rows of a longer prefill would not do:
  /// there a mask may show later keys, and a rotation follow another length.
  Finding against_prefill(const Trial& step, const Sites& sites) {
    const bool same_queries = options_.reads_indices || options_.queries > 0;
    const Trial prefill{same_queries ? step.queries : std::min(step.keys, kChunkTokens), step.keys};
    const Outcome whole = subject_.run(prefill);
    const auto last_rows = [&](const Tensor<double>& x) {
      return cast<double>(Reference{}, x.view().slice(2, prefill.queries - step.queries, step.queries));
    };
    const auto where =
        subject_.allowance(step, sites, subject_.exact(step), true)
            .mismatch(subject_.run_cached(step), {last_rows(whole.out), last_rows(whole.lse)}, "prefill", 2);
    if (!where) return {};
    return testing::Failure{
        Check::Decode, *where,
        cause(Check::Decode,
              "bind() depends on the number of queries, or a rotation depends on the length and "
              "lacks `bool follows_length() const`, so that cached keys keep old angles")};
  }

  std::string cause(Check check, const char* otherwise) const {
    for (const testing::Failure& earlier : failures_) {
      // The reference reads the same indices as a backend does.
      if (check == Check::Decode || earlier.check != Check::Positions)
        return join("the fault that ", name_of(earlier.check), " found");
    }
    return otherwise;
  }

  Subject& subject_;
  testing::Options options_;
  std::vector<testing::Failure> failures_;
};

}  // namespace attn::detail::checking
