#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>
#include <variant>

#include "attn/library.hpp"

// Policies that are chosen at run time, so that a backend compiles one kernel for the whole matrix. The
// choice stays out of line, or a kernel would hold a copy of every policy for each logit of its unrolled
// loops.

namespace matrix {

/// A variant that kernels can read. Its spare bytes are zeros, or the emulator would find host pointers
/// there.
template <class... Views>
class Either {
 public:
  template <class Held>
  Either(std::size_t index, Held held) : index_(index) {
#if __has_builtin(__builtin_clear_padding) && !defined(__CUDACC__)
    __builtin_clear_padding(&held);
#endif
    std::memcpy(bytes_, &held, sizeof(held));
  }

  template <class Use>
  ATTN_HD auto visit(const Use& use) const {
    return visit_from<Use, Views...>(use, index_);
  }

 private:
  template <class Use, class First, class... Rest>
  ATTN_HD auto visit_from(const Use& use, std::size_t skipped) const {
    if constexpr (sizeof...(Rest) > 0) {
      if (skipped > 0) return visit_from<Use, Rest...>(use, skipped - 1);
    }
    return use(*reinterpret_cast<const First*>(bytes_));
  }

  std::size_t index_;
  alignas(std::int64_t) unsigned char bytes_[std::max({sizeof(Views)...})] = {};
};

template <class... Policies, class B>
auto bind_chosen(const std::variant<Policies...>& chosen, const B& backend, const attn::Problem& problem) {
  using Bound =
      Either<decltype(attn::detail::bind_policy(std::declval<const Policies&>(), backend, problem))...>;
  return std::visit(
      [&](const auto& policy) {
        return Bound(chosen.index(), attn::detail::bind_policy(policy, backend, problem));
      },
      chosen);
}

template <class Bound>
struct ChosenMask {
  Bound bound;

  [[gnu::noinline]] ATTN_HD bool operator()(attn::Site site) const {
    return bound.visit([site](const auto& mask) -> bool { return mask(site); });
  }
  [[gnu::noinline]] ATTN_HD attn::Coverage classify(const attn::TileBounds& tile) const {
    return bound.visit([&tile](const auto& mask) { return attn::detail::classify(mask, tile); });
  }
};

template <class Bound>
struct ChosenModifier {
  Bound bound;

  template <class Score>
  [[gnu::noinline]] ATTN_HD Score operator()(Score score, attn::Site site) const {
    return bound.visit(
        [score, site](const auto& modifier) { return attn::detail::modify(modifier, score, site); });
  }
};

template <class Bound>
struct ChosenRotation {
  Bound bound;

  ATTN_HD attn::Pairing pairing() const {
    return bound.visit([](const auto& rotation) { return rotation.pairing(); });
  }
  ATTN_HD double attention_factor() const {
    return bound.visit([](const auto& rotation) { return attn::detail::attention_factor_of(rotation); });
  }
  [[gnu::noinline]] ATTN_HD double angle(std::int32_t pair, attn::RotarySite site) const {
    return bound.visit(
        [pair, site](const auto& rotation) { return attn::detail::angle_of(rotation, pair, site); });
  }
};

template <class... Masks>
struct OneMaskOf {
  std::variant<Masks...> chosen;

  bool operator()(attn::Site site) const {
    return std::visit([site](const auto& mask) -> bool { return mask(site); }, chosen);
  }

  template <class B>
  auto bind(const B& backend, const attn::Problem& problem) const {
    auto bound = bind_chosen(chosen, backend, problem);
    return ChosenMask<decltype(bound)>{bound};
  }
};

template <class... Modifiers>
struct OneModifierOf {
  std::variant<Modifiers...> chosen;

  float operator()(float score, attn::Site site) const {
    return std::visit([score, site](const auto& modifier) -> float { return modifier(score, site); }, chosen);
  }

  template <class B>
  auto bind(const B& backend, const attn::Problem& problem) const {
    auto bound = bind_chosen(chosen, backend, problem);
    return ChosenModifier<decltype(bound)>{bound};
  }
};

template <class... Rotations>
struct OneRotationOf {
  std::variant<Rotations...> chosen;

  attn::Pairing pairing() const {
    return std::visit([](const auto& rotation) { return rotation.pairing(); }, chosen);
  }
  double attention_factor() const {
    return std::visit([](const auto& rotation) { return attn::detail::attention_factor_of(rotation); },
                      chosen);
  }
  double mla_scale_factor() const {
    const auto* const rope = std::get_if<attn::position::Rope>(&chosen);
    return rope == nullptr ? 1 : rope->mla_scale_factor();
  }
  bool follows_length() const {
    return std::visit([](const auto& rotation) { return attn::detail::follows_length(rotation); }, chosen);
  }
  std::uint64_t fingerprint() const {
    return std::visit([](const auto& rotation) { return attn::detail::fingerprint(rotation); }, chosen);
  }

  template <class B>
  auto bind(const B& backend, const attn::Problem& problem) const {
    auto bound = bind_chosen(chosen, backend, problem);
    return ChosenRotation<decltype(bound)>{bound};
  }
};

}  // namespace matrix
