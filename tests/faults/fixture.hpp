#pragma once

// One spec of a user's policies serves every case, since sanitized kernels are slow to compile.

#include <cstdint>
#include <thread>
#include <vector>

#include "attn/attn.hpp"
#include "support/random_layers.hpp"

namespace faults {

enum class Part : std::uint8_t { None, Mask, Modifier, Rotation, Scorer };

/// No `std::exception`, which the library might catch by name.
struct Tripped {
  Part part;
};

/// Makes one part throw, on any thread but `spared`.
struct Tripwire {
  Part armed = Part::None;
  std::thread::id spared = {};

  void pass(Part part) const {
    if (part == armed && std::this_thread::get_id() != spared) throw Tripped{part};
  }
};

struct OwnCausal {
  const Tripwire* wire;

  bool operator()(attn::Site site) const {
    wire->pass(Part::Mask);
    return site.k_pos <= site.q_pos;
  }
};

struct Halve {
  const Tripwire* wire;

  template <class Score>
  Score operator()(Score score, attn::Site /*site*/) const {
    wire->pass(Part::Modifier);
    return score * 0.5F;
  }
};

struct SlowTurn {
  const Tripwire* wire;

  attn::Pairing pairing() const { return {.dim = 4}; }
  double angle(int pair, int position) const {
    wire->pass(Part::Rotation);
    return position / (10.0 * (pair + 1));
  }
};

struct Heaviest {
  const Tripwire* wire;

  static attn::Needs needs() { return {.mass = true}; }
  float operator()(const auto& token) const {
    wire->pass(Part::Scorer);
    return token.mass();
  }
};

inline constexpr std::int64_t kDim = 6;
inline constexpr attn::select::Schedule kAlways{.when = attn::select::When::Always};
inline const Tripwire never_armed;

inline auto own_spec(const Tripwire& wire = never_armed) {
  return attn::spec().position(SlowTurn{&wire}).mask(OwnCausal{&wire}).score(Halve{&wire});
}

inline auto own_layer(const attn::Cpu& cpu, const Tripwire& wire = never_armed) {
  return random_layer(cpu, attn::heads::Gqa{{.heads = 4, .kv_heads = 2, .dim = kDim}}, own_spec(wire));
}

inline attn::Tensor<float> tokens(std::int64_t count, std::uint32_t seed) {
  return noise({1, count, kRandomLayerWidth}, seed);
}

/// All that can be seen of a cache.
struct Contents {
  template <class Cache>
  explicit Contents(const Cache& cache) : sizes{cache.seen(), cache.size(), cache.bytes().payload} {
    if (cache.size() == 0) return;
    const attn::Cpu cpu{.threads = 1};
    numbers = {elements(cache.copy_keys(cpu)), elements(cache.copy_values(cpu)), elements(cache.mass())};
    positions = elements(cache.positions());
  }

  bool operator==(const Contents&) const = default;

  std::vector<std::int64_t> sizes;
  std::vector<std::vector<float>> numbers;
  std::vector<std::int32_t> positions;
};

}  // namespace faults
