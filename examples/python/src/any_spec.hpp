#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "any_rotation.hpp"
#include "attn/core/spec.hpp"
#include "attn/position/t5.hpp"
#include "attn/python/any_mask.hpp"
#include "attn/python/any_modifier.hpp"

// The one spec type behind every Python spec. `backward` finds the learned tables by their types, so each has
// a link of its own in the chain, which may be empty.

namespace attn::python::detail {

using attn::detail::Chain;
using attn::detail::HostLender;
using attn::detail::Learned;

struct StepsView {
  std::span<const BoundModifier* const> steps;

  template <class Score>
  Score operator()(Score score, Site site) const {
    for (const BoundModifier* step : steps) score = static_cast<Score>(step->modify(score, site));
    return score;
  }

  double derivative(double score, Site site) const {
    double slope = 1;
    for (const BoundModifier* step : steps) {
      slope *= step->slope(score, site);
      score = step->modify(score, site);
    }
    return slope;
  }

  bool empty() const { return steps.empty(); }

  template <class Tile, class... Matrices>
  void modify(const Tile& tile, Matrices... matrices) const {
    for (const BoundModifier* step : steps) step->modify(tile, matrices...);
  }
};

/// Any number of modifiers, one after another.
struct Steps {
  std::vector<AnyModifier> steps;

  StepsView bind(const HostLender& lender, const Problem& problem) const {
    if (steps.empty()) return {};
    std::vector<const BoundModifier*> bound;
    bound.reserve(steps.size());
    for (const AnyModifier& step : steps) bound.push_back(step.bound(lender, problem));
    return {lender.keep(std::move(bound))};
  }
};

struct MaybeBiasView : StepsView {
  static constexpr Learned kLearned = Learned::Bias;
};

/// A `score::Bias` of any element type, or none.
struct MaybeBias {
  static constexpr Learned kLearned = Learned::Bias;

  Steps added;
  Shape extents;

  const Shape& shape() const { return extents; }

  MaybeBiasView bind(const HostLender& lender, const Problem& problem) const {
    return {added.bind(lender, problem)};
  }
};

struct MaybeT5View : StepsView {
  static constexpr Learned kLearned = Learned::T5;

  std::int32_t reach;

  std::int32_t entry(Site site) const { return attn::detail::T5View{nullptr, reach}.entry(site); }
};

/// A `position::T5Bias`, or none.
struct MaybeT5 {
  static constexpr Learned kLearned = Learned::T5;

  Steps added;
  std::optional<position::T5Bias> t5;

  Shape shape() const { return t5 ? t5->shape() : Shape(); }

  std::vector<std::int32_t> buckets_by_distance() const {
    return t5 ? t5->buckets_by_distance() : std::vector<std::int32_t>();
  }

  MaybeT5View bind(const HostLender& lender, const Problem& problem) const {
    return {added.bind(lender, problem), t5 ? t5->bind(lender, problem).reach : 0};
  }
};

/// The scores are those before the `Bias`, the `Bias`, and those after it. ALiBi and T5 follow.
using AnySpec = Spec<AnyRotation, AnyMask, Chain<Chain<Steps, MaybeBias>, Steps>, Chain<Steps, MaybeT5>>;

using AnyModifiers =
    attn::detail::Modifiers<Chain<Chain<StepsView, MaybeBiasView>, StepsView>, Chain<StepsView, MaybeT5View>>;

}  // namespace attn::python::detail
