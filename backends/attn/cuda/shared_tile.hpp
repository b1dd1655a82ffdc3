#pragma once

#include <concepts>
#include <cstdint>

#include "attn/core/bit_cast.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/shape.hpp"
#include "attn/cuda/launch.hpp"
#include "attn/cuda/simt.hpp"

namespace attn::detail::gpu {

/// `Count` values that move in one instruction.
template <class T, int Count>
struct alignas(Count * sizeof(T)) Packet {
  T at[Count];
};

inline constexpr int kChunkBytes = 16;

template <class T>
ATTN_DETAIL_DEVICE bool chunk_aligned(const T* address) {
  return reinterpret_cast<std::uintptr_t>(address) % kChunkBytes == 0;
}

/// A value that one thread leaves in shared memory for the block, so that it takes no register between uses.
template <class T, int Base>
struct Parked {
  static constexpr int kEnd = Base + sizeof(T);

  ATTN_DETAIL_DEVICE static void set(T value) { simt::store_shared(Base, value); }
  ATTN_DETAIL_DEVICE static T get() { return simt::load_shared<T>(Base); }
};

/// Rows that lie a fixed distance apart, or none.
template <class T>
struct alignas(16) EvenRows {
  const T* first = nullptr;
  std::int64_t stride = 0;

  /// None unless every row can be copied in whole, aligned chunks.
  ATTN_DETAIL_DEVICE static EvenRows of(const T* first, std::int64_t stride, std::int64_t width) {
    constexpr int kElements = kChunkBytes / sizeof(T);
    return {chunk_aligned(first) && (stride | width) % kElements == 0 ? first : nullptr, stride};
  }
};

/// `Rows` rows of a tiling's `kDim` elements, in shared memory from `Base`. Each row's 16-byte chunks are
/// permuted by its number, so that one chunk of any eight rows in a row lies in eight different groups of
/// banks.
template <class Tiles, int Rows, int Base>
class SharedTile {
  using T = typename Tiles::Value;
  static constexpr int kPitch = Tiles::kDim * sizeof(T);
  static constexpr int kChunks = kPitch / kChunkBytes;
  static constexpr int kGroup = smaller(kChunks, 8);  ///< chunks are permuted within groups of this many
  static constexpr int kElements = kChunkBytes / sizeof(T);
  static_assert(Base % 128 == 0 && kChunks % kGroup == 0 && kGroup >= 4);

 public:
  static constexpr int kRows = Rows;
  static constexpr int kEnd = Base + Rows * kPitch;

  /// Padding is loaded, and may be skipped, in runs of this many channels.
  static constexpr int kRunChannels = kGroup * kElements;

  ATTN_DETAIL_DEVICE static int offset(int row, int chunk) {
    return Base + row * kPitch + (chunk ^ (row >> (kGroup == 8 ? 0 : 1) & (kGroup - 1))) * kChunkBytes;
  }

  /// The offset `rows` rows and `chunks` chunks on, without a product. `rows` is a multiple of 8, and
  /// `chunks` has no bit in common with the chunk that `from` names.
  ATTN_DETAIL_DEVICE static int moved(int from, int rows, int chunks) {
    return (from ^ ((chunks & (kGroup - 1)) * kChunkBytes)) + (chunks & -kGroup) * kChunkBytes +
           rows * kPitch;
  }

  /// Starts loading `rows` rows from `first`, and zeros around them; the whole block calls it. `reader` has
  /// `row(index)`, which may be null, `element(index, channel)`, `width()`, and if `kHasCodes` also
  /// `coded(index, channel)`; `even` is its `even()`.
  template <class Reader>
  ATTN_DETAIL_DEVICE static void load(const Reader& reader, EvenRows<T> even, std::int32_t first, int rows) {
    if (even.first != nullptr) {
      load_even({even.first + first * even.stride, even.stride}, rows, reader.width());
    } else {
      load_any(reader, first, rows);
    }
    simt::commit_copies();
  }

  template <class Reader>
  ATTN_DETAIL_DEVICE static void load(const Reader& reader, std::int32_t first, int rows) {
    load(reader, reader.even(), first, rows);
  }

  /// Replaces each word of the first `width` channels by `change(row, word)`; the whole block calls it.
  template <class Change>
  ATTN_DETAIL_DEVICE static void rewrite(int width, const Change& change) {
    ATTN_DETAIL_GPU_ROLL
    for (int row = own_row(); row < Rows; row += kRowsAtOnce) {
      ATTN_DETAIL_GPU_ROLL
      for (int chunk = own_chunk(); chunk * kElements < width; chunk += kGroup) {
        auto words = simt::load_shared<Packet<std::uint32_t, 4>>(offset(row, chunk));
        ATTN_DETAIL_GPU_UNROLL
        for (std::uint32_t& word : words.at) word = change(row, word);
        simt::store_shared(offset(row, chunk), words);
      }
    }
  }

 private:
  static constexpr int kRowsAtOnce = Tiles::kThreads / kGroup;

  ATTN_DETAIL_DEVICE static int own_row() {
    return static_cast<int>(static_cast<unsigned>(simt::thread()) / kGroup);
  }
  ATTN_DETAIL_DEVICE static int own_chunk() { return simt::thread() & (kGroup - 1); }

  ATTN_DETAIL_DEVICE static void load_even(EvenRows<T> from, int rows, int width) {
    const T* row = from.first + own_row() * from.stride + own_chunk() * kElements;
    ATTN_DETAIL_GPU_UNROLL
    for (int step = 0; step < Rows; step += kRowsAtOnce, row += kRowsAtOnce * from.stride) {
      if (Rows % kRowsAtOnce != 0 && step + own_row() >= Rows) break;
      const int to = kRowsAtOnce % 8 == 0 ? offset(own_row(), own_chunk()) + step * kPitch
                                          : offset(step + own_row(), own_chunk());
      ATTN_DETAIL_GPU_UNROLL
      for (int chunk = 0; chunk < kChunks; chunk += kGroup) {
        if (Tiles::kSkipsPadding && chunk * kElements >= width) break;
        simt::copy_async(to + chunk * kChunkBytes, row + chunk * kElements,
                         own_row() < rows - step && (own_chunk() + chunk) * kElements < width);
      }
    }
  }

  /// What another lane of this one's group holds.
  ATTN_DETAIL_DEVICE static const T* from_group(const T* own, int member) {
    const int other = (lane() & -kGroup) + member;
    const auto halves = detail::bit_cast<Packet<float, 2>>(own);
    return detail::bit_cast<const T*>(
        Packet<float, 2>{{simt::shuffle(halves.at[0], other), simt::shuffle(halves.at[1], other)}});
  }

  /// Pages, quantised elements, odd sizes and odd addresses. A group of lanes copies one row at each step.
  /// Each lane first finds the row of another step, so a tile waits for a page table once, and a row is
  /// looked up once.
  template <class Reader>
  ATTN_DETAIL_DEVICE static void load_any(const Reader& reader, std::int32_t first, int rows) {
    constexpr int kSteps = (Rows + kRowsAtOnce - 1) / kRowsAtOnce;
    static_assert(kSteps <= kGroup);
    const int width = reader.width();
    const int chunks = Tiles::kSkipsPadding ? (width + kRunChannels - 1) / kRunChannels * kGroup : kChunks;
    const int sought = own_row() + own_chunk() * kRowsAtOnce;
    const T* const found = sought < rows ? reader.row(first + sought) : nullptr;
    ATTN_DETAIL_GPU_ROLL
    for (int step = 0; step < kSteps; ++step) {
      const T* const memory = from_group(found, step);
      const int row = own_row() + step * kRowsAtOnce;
      if (Rows % kRowsAtOnce != 0 && row >= Rows) continue;
      ATTN_DETAIL_GPU_ROLL
      for (int chunk = own_chunk(); chunk < chunks; chunk += kGroup) {
        const int channel = chunk * kElements;
        if (row >= rows || channel >= width) {
          simt::store_shared(offset(row, chunk), Packet<std::uint32_t, 4>{});
        } else if (memory != nullptr && chunk_aligned(memory) && channel + kElements <= width) {
          simt::copy_async(offset(row, chunk), memory + channel, true);
        } else {
          gather(reader, first + row, channel, offset(row, chunk));
        }
      }
    }
  }

  template <class Reader>
  ATTN_DETAIL_DEVICE static void gather(const Reader& reader, std::int32_t index, int channel, int to) {
    const int left = reader.width() - channel;
    if constexpr (Reader::kHasCodes && Tiles::kHasSpareRegisters) {
      if (left >= kElements) {
        const auto chunk = reader.coded(index, channel);
        if (chunk.scales != nullptr) return store_chunk(chunk, to);
      }
    }
    store_chunk([&](int i) { return i < left ? reader.element(index, channel + i) : 0.0F; }, to);
  }

  /// A word at a time, which costs the main loop few registers. Each quarter of a warp starts at another
  /// word, and so in other banks.
  template <class Elements>
  ATTN_DETAIL_DEVICE static void store_chunk(const Elements& element, int to) {
    ATTN_DETAIL_GPU_ROLL
    for (int turn = 0; turn < 4; ++turn) {
      const int word = (turn + simt::thread() / 8) & 3;
      if constexpr (std::same_as<T, float>) {
        simt::store_shared(to + 4 * word, element(word));
      } else {
        simt::store_shared(to + 4 * word, simt::pack<T>(element(2 * word), element(2 * word + 1)));
      }
    }
  }
};

}  // namespace attn::detail::gpu
