#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "attn/core/error.hpp"
#include "attn/core/policy.hpp"
#include "attn/core/site.hpp"
#include "attn/core/source.hpp"
#include "attn/testing/report.hpp"

// The checks that ask the policies themselves, site by site, on the host.

namespace attn::detail::checking {

using Finding = std::optional<testing::Failure>;

/// A call's bound policies and its sites. Their types are erased, so that the checks compile once.
struct Sites {
  template <class C>
  explicit Sites(const C& call)
      : problem(call.problem),
        scale(call.scale),
        query([call](std::int32_t batch, std::int32_t head, std::int32_t index) {
          return call.query_site(batch, head, index);
        }),
        count([source = call.source](Head head) { return source.count(head); }),
        position(
            [source = call.source](Head head, std::int32_t index) { return source.position(head, index); }),
        keeps([mask = call.mask](Site site) { return static_cast<bool>(mask(site)); }),
        coverage([mask = call.mask](const TileBounds& tile) { return detail::classify(mask, tile); }),
        modified([modifiers = call.modifiers](double score, Site site) { return modifiers(score, site); }) {}

  std::int32_t keys(Site site) const { return count({site.batch, site.kv_head}); }

  Site with_key(Site site, std::int32_t index) const {
    site.k_index = index;
    site.k_pos = position({site.batch, site.kv_head}, index);
    return site;
  }

  /// The query of a row of [batch, heads, queries].
  Site row(std::int64_t flat) const {
    const Place at = place_of(flat, problem.heads, problem.queries);
    return query(at.batch, at.head, at.token);
  }
  std::int64_t rows() const { return problem.batch * problem.heads * problem.queries; }

  Problem problem;
  double scale;
  std::function<Site(std::int32_t, std::int32_t, std::int32_t)> query;
  std::function<std::int32_t(Head)> count;
  std::function<std::int32_t(Head, std::int32_t)> position;
  std::function<bool(Site)> keeps;
  std::function<Coverage(const TileBounds&)> coverage;
  std::function<double(double, Site)> modified;
};

inline std::string query_text(Site site) {
  return join("batch ", site.batch, ", head ", site.head, ", q_pos ", site.q_pos);
}

inline std::string site_text(Site site) { return join(query_text(site), ", k_pos ", site.k_pos); }

/// The first site for which `describe` has something to say.
template <class Describe>
Finding find_site(const Sites& sites, const Describe& describe) {
  for (std::int64_t row = 0; row < sites.rows(); ++row) {
    const Site query = sites.row(row);
    for (std::int32_t key = 0, keys = sites.keys(query); key < keys; ++key) {
      if (Finding found = describe(sites.with_key(query, key))) return found;
    }
  }
  return {};
}

/// Any score will do, but not 0 or 1, which would hide a factor or a power.
inline constexpr double kProbeScore = 0.75;

/// Asks about each site again with the indices that it would have in decoding, and after eviction.
inline Finding check_positions(const Sites& sites) {
  return find_site(sites, [&sites](Site site) -> Finding {
    const bool kept = sites.keeps(site);
    const double score = kept ? sites.modified(kProbeScore, site) : 0;
    for (const bool of_query : {true, false}) {
      Site moved = site;
      (of_query ? moved.q_index : moved.k_index) = of_query ? 0 : site.k_index / 2;
      const bool mask_differs = sites.keeps(moved) != kept;
      if (!mask_differs && (!kept || std::isnan(score) || sites.modified(kProbeScore, moved) == score))
        continue;
      const char* const field = of_query ? "q_index" : "k_index";
      return testing::Failure{
          testing::Check::Positions,
          join("at ", site_text(site), ", the ", mask_differs ? "mask's answer" : "modified score",
               " changes when only ", field, " does, from ", of_query ? site.q_index : site.k_index, " to ",
               of_query ? moved.q_index : moved.k_index),
          join("the policy reads ", field, " where it means ", of_query ? "q_pos" : "k_pos",
               ", which breaks ", of_query ? "cached decoding" : "an evicted cache",
               ", or it keeps state between calls. If it means the index, set Options::reads_indices")};
    }
    return {};
  });
}

/// A visible site whose score the modifiers turn into NaN or +inf.
inline Finding find_bad_score(const Sites& sites) {
  return find_site(sites, [&sites](Site site) -> Finding {
    for (const double score : {kProbeScore, -kProbeScore}) {
      const double result = sites.keeps(site) ? sites.modified(score, site) : 0;
      if (result < HUGE_VAL) continue;
      return testing::Failure{testing::Check::Reference,
                              join("at ", site_text(site), ", the score ", score, " becomes ", result),
                              "a modifier divides by zero, overflows or leaves a function's domain"};
    }
    return {};
  });
}

/// How much the modifiers can magnify an error in one query's logits; at least 1.
inline double modifier_gain(const Sites& sites, Site query, double bound) {
  constexpr std::int32_t kSamples = 16;
  const std::int32_t keys = sites.keys(query);
  double gain = 1;
  for (std::int32_t key = keys - 1; key >= 0; key -= 1 + (keys - key) / kSamples) {
    const Site site = sites.with_key(query, key);
    if (!sites.keeps(site)) continue;
    for (const double score : {-bound / 2, 0.0, bound / 2}) {
      const double slope = (sites.modified(score + 0.125, site) - sites.modified(score - 0.125, site)) * 4;
      if (std::isfinite(slope)) gain = std::max(gain, std::fabs(slope));
    }
  }
  return gain;
}

}  // namespace attn::detail::checking
