#pragma once

#include <cstdint>

#include "attn/core/error.hpp"

namespace attn::heads {

struct GqaOptions {
  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;
  std::int64_t dim = 0;
};

struct HeadOptions {
  std::int64_t heads = 0;
  std::int64_t dim = 0;
};

/// Grouped-query attention: consecutive query heads share a KV head, which shrinks the cache by the group's
/// size.
///
/// Formula: query head i reads KV head i / (heads / kv_heads).
///
/// Paper: Ainslie et al., "GQA", 2023, arXiv:2305.13245.
///
/// Pitfall: i % kv_heads also runs without error.
class Gqa {
 public:
  explicit Gqa(const GqaOptions& options) : options_(options) {
    constexpr std::int64_t kLimit = 1 << 16;
    if (options.heads < 1 || options.heads > kLimit || options.dim < 1 || options.dim > kLimit) {
      detail::fail<ShapeError>("heads: heads is ", options.heads, " and dim is ", options.dim,
                               "; expected each from 1 to ", kLimit);
    }
    if (options.kv_heads < 1 || options.heads % options.kv_heads != 0) {
      detail::fail<ShapeError>("heads: heads is ", options.heads, " and kv_heads is ", options.kv_heads,
                               "; query heads must divide evenly among KV heads");
    }
  }

  std::int64_t heads() const { return options_.heads; }
  std::int64_t kv_heads() const { return options_.kv_heads; }
  std::int64_t dim() const { return options_.dim; }

 private:
  GqaOptions options_;
};

/// Multi-head attention: a KV head for each query head. Vaswani et al., 2017, arXiv:1706.03762.
struct Mha : Gqa {
  explicit Mha(const HeadOptions& options) : Gqa(GqaOptions{options.heads, options.heads, options.dim}) {}
};

/// Multi-query attention: one KV head for all. Shazeer, 2019, arXiv:1911.02150.
struct Mqa : Gqa {
  explicit Mqa(const HeadOptions& options) : Gqa(GqaOptions{options.heads, 1, options.dim}) {}
};

}  // namespace attn::heads
