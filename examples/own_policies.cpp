// Your own mask and score modifier, fused into the tuned kernel beside RoPE and a sliding window.
#include <attn/attn.hpp>
#include <cmath>
#include <cstdio>

struct EvenKeys {
  ATTN_HD bool operator()(attn::Site s) const { return s.k_pos % 2 == 0; }
};

struct Decay {
  float rate;
  ATTN_HD float operator()(float x, attn::Site s) const { return x - rate * float(s.q_pos - s.k_pos); }
};

int main() {
  attn::Tensor<float> q({1, 8, 512, 64});  // [batch, heads, tokens, dim]
  attn::Tensor<float> k({1, 2, 512, 64});  // four query heads share each KV head
  attn::Tensor<float> v({1, 2, 512, 64});
  float angle = 0;
  for (auto* tensor : {&q, &k, &v}) {
    for (float& x : *tensor) x = std::sin(++angle);
  }

  const auto spec = attn::spec()
                        .position(attn::position::Rope{{.dim = 64}})
                        .mask(attn::mask::Window{256} & EvenKeys{})
                        .score(Decay{0.01F});
  const auto result = attn::attend(attn::Cpu{}, spec, q, k, v);
  std::printf("out %s, last log-sum-exp %.4f\n", result.out.shape().text().c_str(), result.lse(0, 7, 511));
}
