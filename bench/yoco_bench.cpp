// What YOCO's early exit saves in a prefill, and what its cache holds.
#include <cmath>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "attn/layer/yoco.hpp"
#include "variant.hpp"

namespace bench::yoco_bench {

using Floats = attn::Tensor<float>;

constexpr std::int64_t kWidth = 256;
constexpr std::int64_t kInner = 768;
constexpr std::int64_t kBlocks = 4;  ///< in each decoder
constexpr std::int64_t kWindow = 256;

attn::heads::Gqa heads() { return attn::heads::Mha{{.heads = 4, .dim = 64}}; }
auto rotary() { return attn::spec().position(attn::position::Rope{{.dim = 64}}); }

class RandomWeights {
 public:
  template <class Attention>
  attn::yoco::Weights<Attention> all() {
    attn::yoco::Weights<Attention> weights{.cache_norm = gain(), .key = linear(), .value = linear()};
    for (std::int64_t i = 0; i < kBlocks; ++i) {
      Attention own{.query = linear(), .key = linear(), .value = linear(), .output = linear()};
      if constexpr (requires { own.decay; }) {
        own.decay = linear(heads().kv_heads());
        own.gate = linear();
      }
      weights.self_decoder.push_back(block(own));
      weights.cross_decoder.push_back(block(attn::Projections<float>{.query = linear(), .output = linear()}));
    }
    return weights;
  }

 private:
  attn::Linear<float> linear(std::int64_t outputs = kWidth, std::int64_t inputs = kWidth) {
    Floats weight = noise<float>({outputs, inputs}, ++seed_);
    for (float& x : weight) x /= std::sqrt(static_cast<float>(inputs));
    return {weight};
  }

  Floats gain() { return noise<float>({kWidth}, ++seed_); }

  template <class Attention>
  attn::yoco::Block<Attention> block(const Attention& own) {
    return {gain(), own, gain(), {linear(kInner), linear(kInner), linear(kWidth, kInner)}};
  }

  int seed_ = 1;
};

/// The projections and the cross-decoder's attention. The self-decoder's own mixing counts as no work.
Cost cost_of(std::int64_t tokens, std::int64_t outputs, std::int64_t self_projections) {
  const std::int64_t self = kBlocks * (self_projections * kWidth + 3 * kInner) + 2 * kWidth;
  const std::int64_t cross = kBlocks * (2 * kWidth + 3 * kInner + 2 * tokens - outputs + 1);
  return {2.0 * kWidth * static_cast<double>(tokens * self + outputs * cross),
          static_cast<double>(tokens * kWidth) * sizeof(float)};
}

/// The last token's output must equal that of the pass without a cache.
template <class Self>
std::function<Work()> prefill_of(const Self& self, std::int64_t tokens, std::int64_t outputs) {
  return [=] {
    using Attention = typename Self::template Weights<float, attn::Host>;
    const attn::Yoco model{attn::Cpu{}, self, attn::yoco::CrossDecoder{heads(), rotary()},
                           RandomWeights().all<Attention>()};
    const auto x = std::make_shared<const Floats>(noise<float>({1, tokens, kWidth}, 1));
    const auto y = std::make_shared<Floats>();
    const auto cache = std::make_shared<decltype(model.cache())>(model.cache());
    model.prefill(*x, *cache);
    Work work{.shape = attn::detail::join(2 * kBlocks, " blocks ", tokens, "x", kWidth),
              .cache_bytes = cache->bytes().payload};
    work.reset = [=] { *cache = model.cache(); };
    work.run = [=] { *y = model.prefill(*x, *cache, outputs); };
    work.check = [=] {
      const Floats full = model(*x);
      for (std::int64_t c = 0; c < kWidth; ++c) {
        if (std::fabs((*y)(0, outputs - 1, c) - full(0, tokens - 1, c)) < 1e-3F) continue;
        attn::detail::fail<attn::Error>("the last token's output differs from the full pass's in channel ",
                                        c);
      }
      return cost_of(
          tokens, outputs, requires(Attention own) { own.decay; } ? 5 : 4);
    };
    return work;
  };
}

template <class Self>
void add_pair(const std::string& name, const Self& self, std::int64_t tokens) {
  const std::string table = attn::detail::join("cpu/yoco/", tokens);
  add({.table = table, .name = name + "_full", .prepare = prefill_of(self, tokens, tokens), .is_slow = true});
  add({.table = table,
       .name = name + "_early_exit",
       .prepare = prefill_of(self, tokens, 1),
       .baseline = table + "/" + name + "_full",
       .is_slow = true});
}

BENCH_CASES(yoco) {
  for (const std::int64_t tokens : {1024, 8192}) {
    add_pair("window", attn::yoco::SlidingWindow{heads(), rotary(), kWindow}, tokens);
    add_pair("retention", attn::yoco::Retention{heads(), rotary()}, tokens);
  }
}

}  // namespace bench::yoco_bench
