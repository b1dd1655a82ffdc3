#pragma once

#include <cstdint>
#include <functional>
#include <utility>

#include "attn/core/lend.hpp"
#include "attn/core/policy.hpp"
#include "attn/python/tiles.hpp"

namespace attn::python::detail {

class BoundMask {
 public:
  virtual ~BoundMask() = default;
  virtual bool keeps(Site site) const = 0;
  virtual Coverage classify(const TileBounds& tile) const = 0;
  virtual void narrow(const WideTile& tile, std::int32_t* visible) const = 0;
  virtual void narrow(const NarrowTile& tile, std::int32_t* visible) const = 0;
};

template <class M>
class BoundMaskOf final : public BoundMask {
 public:
  explicit BoundMaskOf(M mask) : mask_(mask) {}
  bool keeps(Site site) const override { return mask_(site); }
  Coverage classify(const TileBounds& tile) const override { return attn::detail::classify(mask_, tile); }
  void narrow(const WideTile& tile, std::int32_t* visible) const override { tile.narrow(mask_, visible); }
  void narrow(const NarrowTile& tile, std::int32_t* visible) const override { tile.narrow(mask_, visible); }

 private:
  M mask_;
};

struct AnyMaskView {
  static constexpr bool kNarrowsTiles = true;

  const BoundMask* mask;

  bool operator()(Site site) const { return mask->keeps(site); }
  Coverage classify(const TileBounds& tile) const { return mask->classify(tile); }

  template <class Layout>
  void narrow(const cpu::LabelledTile<Layout>& given, std::int32_t* visible) const {
    with_tile(given.panel, given.tile, given.count, [&](const auto& tile) { mask->narrow(tile, visible); });
  }
};

/// A mask with its type erased, so that kernels compile once for all.
class AnyMask {
  using Lender = attn::detail::HostLender;

 public:
  template <class M>
  static AnyMask of(M mask) {
    AnyMask any;
    any.bind_ = [mask = std::move(mask)](const Lender& lender, const Problem& problem) -> const BoundMask* {
      return &lender.keep(BoundMaskOf(attn::detail::bind_mask(mask, lender, problem)));
    };
    return any;
  }

  /// Kernels call what `bind` returns.
  bool operator()(Site /*site*/) const {
    attn::detail::fail<Error>("a mask from Python was called unbound; expected bind() first");
  }

  AnyMaskView bind(const Lender& lender, const Problem& problem) const { return {bind_(lender, problem)}; }

 private:
  std::function<const BoundMask*(const Lender&, const Problem&)> bind_;
};

}  // namespace attn::python::detail
