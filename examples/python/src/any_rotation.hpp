#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <utility>

#include "attn/core/policy.hpp"
#include "attn/position/rope.hpp"

namespace attn::python::detail {

/// RoPE's angles are worked out in line, and any other's through a pointer.
struct AnyRotationView {
  attn::detail::RopeView rope = {};
  const void* other = nullptr;
  double (*other_angle)(const void*, std::int32_t, RotarySite) = nullptr;

  Pairing pairing() const { return rope.pairing(); }
  double attention_factor() const { return rope.attention_factor(); }
  double angle(std::int32_t pair, RotarySite site) const {
    return other == nullptr ? rope.angle(pair, site.position) : other_angle(other, pair, site);
  }
};

/// A rotation with its type erased, or none.
class AnyRotation {
  using Lender = attn::detail::HostLender;

 public:
  template <class R>
  static AnyRotation of(R given) {
    AnyRotation any;
    any.pairing_ = given.pairing();
    any.factor_ = given.attention_factor();
    any.follows_length_ = attn::detail::follows_length(given);
    any.fingerprint_ = attn::detail::fingerprint(given);
    any.bind_ = [rotation = std::move(given)](const Lender& lender, const Problem& problem) {
      return view_of(lender, rotation.bind(lender, problem));
    };
    return any;
  }

  Pairing pairing() const { return pairing_; }
  double attention_factor() const { return factor_; }
  bool follows_length() const { return follows_length_; }
  std::uint64_t fingerprint() const { return fingerprint_; }

  AnyRotationView bind(const Lender& lender, const Problem& problem) const {
    return bind_ ? bind_(lender, problem) : AnyRotationView{};
  }

 private:
  template <class Bound>
  static AnyRotationView view_of([[maybe_unused]] const Lender& lender, const Bound& bound) {
    if constexpr (std::same_as<Bound, attn::detail::RopeView>) {
      return {bound};
    } else {
      return {{bound.pairing(), nullptr, bound.attention_factor()},
              &lender.keep(bound),
              [](const void* kept, std::int32_t pair, RotarySite site) {
                return static_cast<const Bound*>(kept)->angle(pair, site);
              }};
    }
  }

  Pairing pairing_;
  double factor_ = 1;
  bool follows_length_ = false;
  std::uint64_t fingerprint_ = 0;
  std::function<AnyRotationView(const Lender&, const Problem&)> bind_;
};

}  // namespace attn::python::detail
