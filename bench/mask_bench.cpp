// Masks, against the causal one.
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "variant.hpp"

namespace bench::mask_bench {

namespace mask = attn::mask;

/// Documents of `least` to 4 `least` tokens, whose edges fall anywhere in a tile.
auto documents(std::int64_t least) {
  std::vector<std::int64_t> lengths;
  for (std::int64_t end = 0; end < kDecode.keys; end += lengths.back()) {
    lengths.push_back(least +
                      static_cast<std::int64_t>(attn::detail::uniform(end) * static_cast<float>(3 * least)));
  }
  return causal().mask(mask::Documents::from_lengths(lengths));
}

BENCH_CASES(masks) {
  add_variant("masks", "window_512", attn::spec().mask(mask::Window{512}));
  add_variant("masks", "documents", documents(200));
  add_variant("masks", "short_documents", documents(20));
  add_variant("masks", "padding", causal().mask(mask::Padding::left({kDecode.keys - 1000}, kDecode.keys)));
  add_variant("masks", "longformer",
              attn::spec().mask(mask::Longformer{{.width = 257, .global = {0, 700, 1900, 3000}}}));
}

/// A windowed prefill. The reference would ask the mask about every pair, so it judges only the last queries.
Work long_window(std::int64_t tokens) {
  constexpr std::int64_t kWidth = 512;
  constexpr std::int64_t kJudged = 64;
  const Size size = prefill(2, 1, tokens, 64);
  const auto spec = attn::spec().mask(mask::Window{kWidth});
  const auto data = std::make_shared<Operands<float>>(Operands<float>::with_keys(size));
  Work work{.shape = size.text()};
  work.scratch_bytes = attn::workspace_bytes(attn::Cpu{}, spec, data->q, data->k, data->v());
  work.run = [=] { attn::attend_into(attn::Cpu{}, spec, data->q, data->k, data->v(), {data->out}); };
  work.check = [=] {
    const auto last = [&](attn::View<const float> x, std::int64_t count) {
      return attn::to_host(x.slice(2, tokens - count, count));
    };
    const Size tail{size.heads, size.kv_heads, kJudged, kJudged + kWidth, size.dim};
    const Judge<float> judge(tail, spec, last(data->q, kJudged), last(data->k, tail.keys),
                             last(data->v(), tail.keys));
    judge.check(last(data->out, kJudged));
    const std::int64_t pairs = size.heads * (tokens * kWidth - kWidth * (kWidth - 1) / 2);
    return Cost{static_cast<double>(4 * pairs * size.dim),
                static_cast<double>(2 * (data->q.bytes() + data->k.bytes()))};
  };
  return work;
}

BENCH_CASES(long_windows) {
  const std::string table = "cpu/scaling/window";
  add({table, "10k", [] { return long_window(10486); }, {}, {}, true});
  add({table, "100k", [] { return long_window(104858); }, table + "/10k", {.most_ratio = 12}, true});
  add({table, "1m", [] { return long_window(1048576); }, table + "/100k", {.most_ratio = 12}, true});
}

}  // namespace bench::mask_bench
