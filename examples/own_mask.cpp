// Your own mask: check it, then scan it so that the kernel skips the tiles that it hides.
#include <algorithm>
#include <attn/attn.hpp>
#include <attn/testing/check.hpp>
#include <cmath>
#include <iostream>

// Each query sees its own chunk of the text, and the first few tokens.
struct ChunkAndStart {
  ATTN_HD bool operator()(attn::Site s) const { return s.q_pos / 128 == s.k_pos / 128 || s.k_pos < 4; }
};

int main() {
  const attn::Cpu cpu;
  const auto mask =
      attn::mask::scan(cpu, attn::mask::Causal{} & ChunkAndStart{},
                       {.heads = 4, .kv_heads = 2, .queries = 1024, .keys = 1024, .positions_only = true});

  // The fast backend against the reference, skipped tiles against the mask, and decoding against prefill.
  const auto report =
      attn::testing::check(cpu, mask, {.batch = 1, .heads = 4, .kv_heads = 2, .tokens = 1024});
  std::cout << report;
  if (!report) return 1;

  attn::Tensor<float> q({1, 4, 1024, 64});  // [batch, heads, tokens, dim]
  attn::Tensor<float> k({1, 2, 1024, 64});
  attn::Tensor<float> v({1, 2, 1024, 64});
  float angle = 0;
  for (auto* tensor : {&q, &k, &v}) {
    for (float& x : *tensor) x = std::sin(++angle);
  }
  const auto result = attn::attend(cpu, attn::spec().mask(mask), q, k, v);

  const auto blocks = mask.blocks();
  std::cout << std::count(blocks.data(), blocks.data() + blocks.size(), attn::Coverage::Empty) << " of "
            << blocks.size() << " blocks are empty; the last log-sum-exp is " << result.lse(0, 3, 1023)
            << '\n';
}
