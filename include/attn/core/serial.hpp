#pragma once

#include <cstdint>

#include "attn/core/space.hpp"

namespace attn::detail {

/// Runs a loop on the calling thread, for host work that has no backend at hand.
struct Serial {
  using Space = Host;

  static Host space() { return {}; }
  void synchronise() const {}

  template <class Body>
  void for_each(std::int64_t count, std::int64_t /*cost*/, const Body& body) const {
    for (std::int64_t i = 0; i < count; ++i) body(i);
  }
};

}  // namespace attn::detail
