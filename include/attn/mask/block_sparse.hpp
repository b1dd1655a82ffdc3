#pragma once

#include <concepts>
#include <cstdint>
#include <utility>

#include "attn/core/error.hpp"
#include "attn/core/tensor.hpp"
#include "attn/mask/block_layout.hpp"
#include "attn/mask/detail/checks.hpp"

namespace attn::mask {

/// Keeps or hides whole square blocks, as a table says.
///
/// Formula: visible when layout[head][q_pos / block][k_pos / block] is not 0.
///
/// Paper: Gray et al., "GPU Kernels for Block-Sparse Weights", 2017.
///
/// Pitfall: rows count positions, as columns do, so the layout is square even if a call has few queries.
class BlockSparse : public BlockLayout<> {
 public:
  /// `layout` is a host tensor of booleans or integers: [blocks, blocks], or [heads, blocks, blocks].
  template <TensorLike Layout>
  BlockSparse(const Layout& layout, std::int64_t block)
      : BlockLayout(kName, pack(detail::read_only(layout)),
                    detail::mask_parameter(kName, "block", block, 1)) {}

 private:
  static constexpr const char* kName = "mask::BlockSparse";

  template <class T, class Space>
  static Tensor<std::uint32_t> pack(View<const T, Space> layout) {
    static_assert(std::integral<T> && std::same_as<Space, Host>,
                  "attn: mask::BlockSparse takes booleans or integers in host memory; use attn::to_host");
    const bool is_shared = layout.rank() == 2;
    if ((!is_shared && layout.rank() != 3) || layout.size() == 0 ||
        layout.extent(layout.rank() - 2) != layout.extent(layout.rank() - 1)) {
      detail::fail<ShapeError>(kName, ": the layout is ", layout.shape(),
                               "; expected [blocks, blocks] or [heads, blocks, blocks], since rows and "
                               "columns count the same positions");
    }
    const std::int64_t heads = is_shared ? 1 : layout.extent(0);
    const std::int64_t blocks = layout.extent(1);
    detail::BlockGrid grid(kName, heads, blocks);
    for (std::int64_t head = 0; head < heads; ++head) {
      for (std::int64_t row = 0; row < blocks; ++row) {
        for (std::int64_t column = 0; column < blocks; ++column) {
          if ((is_shared ? layout(row, column) : layout(head, row, column)) != T{})
            grid.keep(head, row, column);
        }
      }
    }
    return std::move(grid).release();
  }
};

}  // namespace attn::mask
