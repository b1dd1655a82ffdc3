// Masks, against the causal one.
#include <cstdint>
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

}  // namespace bench::mask_bench
