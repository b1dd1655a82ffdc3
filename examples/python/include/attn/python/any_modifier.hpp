#pragma once

#include <cstdint>
#include <functional>
#include <utility>

#include "attn/core/lend.hpp"
#include "attn/core/policy.hpp"
#include "attn/core/slopes.hpp"
#include "attn/python/tiles.hpp"

namespace attn::python::detail {

class BoundModifier {
 public:
  virtual ~BoundModifier() = default;
  virtual double modify(double score, Site site) const = 0;
  virtual double slope(double score, Site site) const = 0;
  virtual void modify(const WideTile& tile, float* logits) const = 0;
  virtual void modify(const NarrowTile& tile, float* logits) const = 0;

  /// Also multiplies `slopes` by the derivative.
  virtual void modify(const WideTile& tile, float* logits, float* slopes) const = 0;
};

template <class M>
class BoundModifierOf final : public BoundModifier {
 public:
  explicit BoundModifierOf(M modifier) : modifier_(modifier) {}

  double modify(double score, Site site) const override {
    return attn::detail::modify(modifier_, score, site);
  }
  double slope(double score, Site site) const override { return slope_of(modifier_, score, site); }
  void modify(const WideTile& tile, float* logits) const override { apply(modifier_, tile, logits); }
  void modify(const NarrowTile& tile, float* logits) const override { apply(modifier_, tile, logits); }

  void modify(const WideTile& tile, float* logits, float* slopes) const override {
    apply(modifier_, tile, logits, slopes);
  }

 private:
  template <class R>
  static R slope_of([[maybe_unused]] const M& modifier, [[maybe_unused]] R score,
                    [[maybe_unused]] Site site) {
    if constexpr (requires { M::kLearned; }) {
      return 1;
    } else {
      return attn::detail::slope_of(modifier, score, site);
    }
  }

  // By value and flattened, for the reasons that the kernels' own loops are.

  template <class Layout>
  [[gnu::flatten]] static void apply(const M modifier, const cpu::LabelledTile<Layout>& tile,
                                     float* __restrict logits) {
    Layout::for_each_site(tile.panel, tile.tile, tile.count, [&](std::int64_t at, Site site) {
      logits[at] = attn::detail::modify(modifier, logits[at], site);
    });
  }

  [[gnu::flatten]] static void apply(const M modifier, const WideTile& tile, float* __restrict logits,
                                     float* __restrict slopes) {
    cpu::Wide::for_each_site(tile.panel, tile.tile, tile.count, [&](std::int64_t at, Site site) {
      const float score = logits[at];
      slopes[at] *= slope_of(modifier, score, site);
      logits[at] = attn::detail::modify(modifier, score, site);
    });
  }

  M modifier_;
};

/// A score modifier with its type erased.
class AnyModifier {
  using Lender = attn::detail::HostLender;

 public:
  template <class M>
  static AnyModifier of(M given) {
    AnyModifier any;
    any.bind_ = [modifier = std::move(given)](const Lender& lender, const Problem& problem) {
      const BoundModifier& bound =
          lender.keep(BoundModifierOf(attn::detail::bind_modifier(modifier, lender, problem)));
      return &bound;
    };
    return any;
  }

  const BoundModifier* bound(const Lender& lender, const Problem& problem) const {
    return bind_(lender, problem);
  }

 private:
  std::function<const BoundModifier*(const Lender&, const Problem&)> bind_;
};

}  // namespace attn::python::detail
