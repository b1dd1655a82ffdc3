#pragma once

#include <doctest/doctest.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>

#include "attn/core/policy.hpp"
#include "attn/core/transfer.hpp"

/// Any mask on the host behind one type, so that tests compile one kernel. It counts the sites asked about.
class AnyHostMask {
 public:
  struct Bound {
    std::function<bool(attn::Site)> ask;
    std::function<attn::Coverage(const attn::TileBounds&)> classify;
    std::atomic<std::int64_t> asked = 0;
  };

  struct View {
    Bound* bound;

    bool operator()(attn::Site site) const {
      bound->asked.fetch_add(1, std::memory_order_relaxed);
      return bound->ask(site);
    }
    attn::Coverage classify(const attn::TileBounds& tile) const { return bound->classify(tile); }
  };

  template <attn::Mask M>
  AnyHostMask(const M& mask)
      : rebind_([mask](Bound& bound, const attn::Problem& problem) {
          hold(bound, attn::detail::bind_mask(mask, attn::detail::Serial{}, problem));
        }) {
    hold(*bound_, mask);
  }

  bool operator()(attn::Site site) const { return bound_->ask(site); }
  attn::Coverage classify(const attn::TileBounds& tile) const { return bound_->classify(tile); }

  /// From now on, every copy of this mask answers as the bound one does.
  template <class Backend>
  View bind(const Backend& /*backend*/, const attn::Problem& problem) const {
    rebind_(*bound_, problem);
    bound_->asked = 0;
    return View{bound_.get()};
  }

  /// In the latest call.
  std::int64_t asked() const { return bound_->asked; }

 private:
  template <class M>
  static void hold(Bound& bound, const M& mask) {
    bound.ask = mask;
    bound.classify = [mask](const attn::TileBounds& tile) { return attn::detail::classify(mask, tile); };
  }

  std::function<void(Bound&, const attn::Problem&)> rebind_;
  std::shared_ptr<Bound> bound_ = std::make_shared<Bound>();
};
