#pragma once

#include <algorithm>

#include "any_spec.hpp"
#include "attn/cpu/sweep.hpp"

// What the kernels call in place of their own loops over a tile's logits.

template <>
inline constexpr bool attn::detail::cpu::kModifiesTiles<attn::python::detail::AnyModifiers> = true;

namespace attn::python::detail {

/// The links of `AnyModifiers`, in their order.
struct Links {
  explicit Links(const AnyModifiers& all)
      : before_bias(all.score.first.first),
        bias(all.score.first.second),
        after_bias(all.score.second),
        alibis(all.bias.first),
        t5(all.bias.second) {}

  bool empty() const {
    return before_bias.empty() && bias.empty() && after_bias.empty() && alibis.empty() && t5.empty();
  }

  const StepsView& before_bias;
  const StepsView& bias;
  const StepsView& after_bias;
  const StepsView& alibis;
  const StepsView& t5;
};

template <class Layout, class Keys>
void modify_tile(const AnyModifiers& all, const cpu::PanelSites<Layout>& panel, Keys& keys, int count,
                 float* logits) {
  const Links links(all);
  if (links.empty()) return;
  with_tile(panel, keys.sites(), count, [&](const auto& tile) {
    for (const StepsView* link :
         {&links.before_bias, &links.bias, &links.after_bias, &links.alibis, &links.t5})
      link->modify(tile, logits);
  });
}

/// Returns `by_product`, or null if its slopes are all 1. Tables and ALiBi only add, so they change no slope.
template <class Keys>
const float* modify_tile_with_slopes(const AnyModifiers& all, const cpu::PanelSites<cpu::Wide>& panel,
                                     Keys& keys, int count, float* logits, float* by_product, float* by_bias,
                                     float* by_t5) {
  const Links links(all);
  if (links.empty()) return nullptr;
  const WideTile tile{panel, keys.sites(), count};
  const int cells = count * cpu::Wide::kRows;
  const bool has_slopes = !links.before_bias.empty() || !links.after_bias.empty();
  if (has_slopes) std::fill_n(by_product, cells, 1.0F);
  if (!links.bias.empty()) std::fill_n(by_bias, cells, 1.0F);
  if (!links.t5.empty()) std::fill_n(by_t5, cells, 1.0F);

  links.before_bias.modify(tile, logits, by_product);
  links.bias.modify(tile, logits);
  links.after_bias.modify(tile, logits, by_bias);
  for (int at = 0; !links.after_bias.empty() && at < cells; at += cpu::kLanes)
    cpu::store(by_product + at, cpu::load(by_product + at) * cpu::load(by_bias + at));
  links.alibis.modify(tile, logits);
  links.t5.modify(tile, logits);
  return has_slopes ? by_product : nullptr;
}

}  // namespace attn::python::detail
