#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#include "attn/cache/counts.hpp"
#include "attn/cache/source.hpp"
#include "attn/core/codes.hpp"
#include "attn/core/loop.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/math.hpp"
#include "attn/core/tensor.hpp"

// Turns tokens into codes, in two passes: the first fits the grids, and the second rounds to them.

namespace attn::detail {

/// The grid for `count` numbers, `stride` apart. It is NaN if one of them, or their range, is not finite.
template <class T>
ATTN_HD Grid fit_grid(const T* numbers, std::int64_t stride, std::int64_t count, Coding coding) {
  auto least = convert<float>(*numbers);
  float most = least;
  bool has_nan = false;
  for (std::int64_t i = 0; i < count; ++i) {
    const auto x = convert<float>(numbers[i * stride]);
    least = smaller(least, x);
    most = larger(most, x);
    has_nan |= !(x <= kInfinity<float>);
  }
  if (has_nan || !(most - least < kInfinity<float>)) return {kNotANumber, kNotANumber};
  return {(most - least) / static_cast<float>(coding.top_code()), least};
}

ATTN_HD inline int nearest_code(float x, Grid grid, Coding coding) {
  if (!(grid.scale > 0)) return 0;
  const float steps = smaller((x - grid.minimum) / grid.scale, static_cast<float>(coding.top_code()));
  return static_cast<int>(::rintf(steps));
}

/// The tokens that one flush codes: the oldest of each head's recent ones.
template <class Space>
struct DueTokens {
  Counts<Space> tokens;
  Counts<Space> blocks;
  Tensor<std::int32_t, Space> bounds;  ///< [batch, kv_heads, blocks + 1]: each one's first token, and the end
};

/// What a flush adds to a cache, each [batch, kv_heads, tokens or blocks, width].
template <class Space>
struct Encoded {
  Tensor<std::uint8_t, Space> keys;
  Tensor<std::uint8_t, Space> values;  ///< absent if they lie in the keys
  Tensor<float, Space> blocks;
  Tensor<std::int32_t, Space> block_numbers;
};

/// What both passes read and write.
template <class T, class Space>
struct EncodingJob {
  Coding coding;
  Placed<const T, Space> from;  ///< each head's rows are evenly spaced
  PerHead<Space> due_blocks;
  PerHead<Space> due_tokens;
  PerHead<Space> older_blocks;
  View<const std::int32_t, Space> bounds;
  View<std::uint8_t, Space> keys;
  View<std::uint8_t, Space> values;
  View<float, Space> blocks;
  View<std::int32_t, Space> block_numbers;
};

template <class T, class Space>
struct FitBlock {
  EncodingJob<T, Space> job;

  ATTN_HD void operator()(std::int64_t row, Lane lane) const {
    const Place at = place_of(row, job.blocks.extent(1), job.blocks.extent(2));
    const Head head{at.batch, at.head};
    if (at.token >= job.due_blocks(head)) return;
    const std::int32_t* const bounds = job.bounds.at(at.batch, at.head, at.token);
    fit_keys(job.from.key(head, bounds[0]), bounds[1] - bounds[0], job.blocks.at(at.batch, at.head, at.token),
             lane);
    for (std::int32_t token = bounds[0] + lane.first; token < bounds[1]; token += lane.step) {
      *job.block_numbers.at(at.batch, at.head, token) = job.older_blocks(head) + at.token;
      if (job.values.given()) fit_value(job.from.value(head, token), job.values.at(at.batch, at.head, token));
    }
  }

  ATTN_HD void fit_keys(const T* first, std::int32_t count, float* block, Lane lane) const {
    const std::int64_t dim = job.from.keys.extent(3);
    for (std::int64_t c = lane.first; c < dim; c += lane.step) {
      const Grid grid = fit_grid(first + c, job.from.keys.stride(2), count, job.coding);
      block[c] = grid.scale;
      block[dim + c] = grid.minimum;
    }
  }

  ATTN_HD void fit_value(const T* value, std::uint8_t* row) const {
    const std::int64_t dim = job.from.values.extent(3);
    const std::int64_t group = job.coding.group;
    for (std::int64_t nth = 0; nth * group < dim; ++nth) {
      const Grid grid = fit_grid(value + nth * group, 1, smaller(group, dim - nth * group), job.coding);
      std::memcpy(row + job.coding.grid_offset(dim, nth), &grid, sizeof grid);
    }
  }
};

template <class T, class Space>
struct RoundToken {
  EncodingJob<T, Space> job;

  struct KeyGrids {
    const float* block;
    std::int32_t dim;

    ATTN_HD Grid operator()(std::int32_t channel) const { return key_grid(block, dim, channel); }
  };

  struct ValueGrids {
    const std::uint8_t* first;
    std::int32_t group;

    ATTN_HD Grid operator()(std::int32_t channel) const {
      return read_grid(first + channel / group * static_cast<std::int64_t>(sizeof(Grid)));
    }
  };

  ATTN_HD void operator()(std::int64_t row, Lane lane) const {
    const Place at = place_of(row, job.keys.extent(1), job.keys.extent(2));
    const Head head{at.batch, at.head};
    if (at.token >= job.due_tokens(head)) return;
    const auto dim = static_cast<std::int32_t>(job.from.keys.extent(3));
    const std::int32_t block = *job.block_numbers.at(at.batch, at.head, at.token) - job.older_blocks(head);
    round_row(job.from.key(head, at.token), dim, KeyGrids{job.blocks.at(at.batch, at.head, block), dim},
              job.keys.at(at.batch, at.head, at.token), lane);
    if (!job.values.given()) return;
    const auto value_dim = static_cast<std::int32_t>(job.from.values.extent(3));
    std::uint8_t* const value = job.values.at(at.batch, at.head, at.token);
    round_row(job.from.value(head, at.token), value_dim,
              ValueGrids{value + job.coding.grid_offset(value_dim, 0), job.coding.group}, value, lane);
  }

  /// A lane writes whole bytes.
  template <class Grids>
  ATTN_HD void round_row(const T* in, std::int32_t dim, Grids grids, std::uint8_t* out, Lane lane) const {
    const Coding coding = job.coding;
    const int per_byte = coding.bits == 8 ? 1 : 2;
    for (std::int32_t byte = lane.first; byte * per_byte < dim; byte += lane.step) {
      const std::int32_t c = byte * per_byte;
      int packed = nearest_code(convert<float>(in[c]), grids(c), coding);
      if (per_byte == 2 && c + 1 < dim)
        packed |= nearest_code(convert<float>(in[c + 1]), grids(c + 1), coding) << 4;
      out[byte] = static_cast<std::uint8_t>(packed);
    }
  }
};

/// Codes the `due` tokens of `from`. Their blocks are numbered on from `older_blocks`.
template <class B, class T, class Space>
Encoded<Space> encode_tokens(const B& backend, Coding coding, const Placed<const T, Space>& from,
                             const DueTokens<Space>& due, PerHead<Space> older_blocks) {
  const std::int64_t dim = from.keys.extent(3);
  const std::int64_t value_dim = from.values.extent(3);
  const auto rows_of = [](const Counts<Space>& counts, std::int64_t width) {
    return Shape{counts.batch(), counts.kv_heads(), counts.most(), width};
  };
  Encoded<Space> out{unfilled<std::uint8_t>(backend, rows_of(due.tokens, coding.code_bytes(dim))),
                     {},
                     unfilled<float>(backend, rows_of(due.blocks, 2 * dim)),
                     unfilled<std::int32_t>(backend, rows_of(due.tokens, 1))};
  if (from.values.given())
    out.values = unfilled<std::uint8_t>(backend, rows_of(due.tokens, coding.value_bytes(value_dim)));
  const EncodingJob<T, Space> job{coding,
                                  from,
                                  due.blocks.view(),
                                  due.tokens.view(),
                                  older_blocks,
                                  due.bounds.view(),
                                  out.keys.view(),
                                  out.values.view(),
                                  out.blocks.view(),
                                  out.block_numbers.view()};
  for_each_row(backend, due.blocks.heads() * due.blocks.most(), coding.group * (dim + value_dim),
               FitBlock<T, Space>{job});
  for_each_row(backend, due.tokens.heads() * due.tokens.most(), dim + value_dim, RoundToken<T, Space>{job});
  return out;
}

}  // namespace attn::detail
