#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <utility>
#include <vector>

#include "attn/core/macros.hpp"
#include "attn/core/random.hpp"
#include "attn/core/shape.hpp"
#include "attn/core/tensor.hpp"
#include "attn/mask/block_layout.hpp"
#include "attn/mask/detail/checks.hpp"

namespace attn::mask {

struct BigBirdOptions {
  std::int64_t length = 0;  ///< of the whole sequence, which fixes the last block
  std::int64_t heads = 0;   ///< query heads, each with its own random blocks; 1 gives all heads the same
  std::int64_t block = 64;
  std::int64_t random_blocks = 3;  ///< per row of blocks
  std::uint64_t seed = 0;
};

/// Blocks along the diagonal, global first and last blocks, and a few random ones.
///
/// Formula: block (I, J) is visible when |I - J| <= 1 or either is the first or last. Each row adds the
/// `random_blocks` others with the smallest uniform(seed, head, I, J).
///
/// Paper: Zaheer et al., "Big Bird: Transformers for Longer Sequences", 2020, arXiv:2007.14062.
///
/// Pitfall: the random blocks are not those that transformers draws. They and the last block depend on
/// `length`, so keep it the same while decoding.
class BigBird : public BlockLayout<> {
 public:
  ATTN_DETAIL_ON_USE
  explicit BigBird(const BigBirdOptions& options)
      : BlockLayout(kName, layout(options), static_cast<std::int32_t>(options.block), options.length) {}

 private:
  static constexpr const char* kName = "mask::BigBird";

  ATTN_DETAIL_ON_USE
  static Tensor<std::uint32_t> layout(const BigBirdOptions& options) {
    detail::mask_parameter(kName, "length", options.length, 1);
    detail::mask_parameter(kName, "heads", options.heads, 1);
    detail::mask_parameter(kName, "block", options.block, 1);
    detail::mask_parameter(kName, "random_blocks", options.random_blocks, 0);
    const std::int64_t blocks = detail::ceil_div(options.length, options.block);
    detail::BlockGrid grid(kName, options.heads, blocks);
    for (std::int64_t head = 0; head < options.heads; ++head) {
      for (std::int64_t row = 0; row < blocks; ++row) fill_row(options, blocks, head, row, grid);
    }
    return std::move(grid).release();
  }

  ATTN_DETAIL_ON_USE
  static void fill_row(const BigBirdOptions& options, std::int64_t blocks, std::int64_t head,
                       std::int64_t row, detail::BlockGrid& grid) {
    std::vector<std::pair<float, std::int64_t>> others;
    for (std::int64_t column = 0; column < blocks; ++column) {
      if (std::abs(row - column) <= 1 || std::min(row, column) == 0 || std::max(row, column) == blocks - 1) {
        grid.keep(head, row, column);
      } else {
        others.emplace_back(detail::uniform(options.seed, head, row, column), column);
      }
    }
    const auto end =
        others.begin() + std::min(options.random_blocks, static_cast<std::int64_t>(others.size()));
    std::partial_sort(others.begin(), end, others.end());
    for (auto drawn = others.begin(); drawn != end; ++drawn) grid.keep(head, row, drawn->second);
  }
};

}  // namespace attn::mask
