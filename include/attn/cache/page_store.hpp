#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "attn/core/error.hpp"
#include "attn/core/lend.hpp"
#include "attn/core/loop.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/serial.hpp"
#include "attn/core/tensor.hpp"
#include "attn/ops/checks.hpp"

namespace attn {

/// A `PagePool` has too few free pages. No cache has changed, so free some and call again.
class PoolExhausted : public Error {
 public:
  using Error::Error;
};

namespace detail {

/// A backend that works in this space's order, for calls that are given none, such as copying a cache.
template <class Space>
auto backend_in([[maybe_unused]] Space space) {
  if constexpr (std::same_as<Space, Host>) {
    return Serial{};
  } else {
    return decltype(Space::idle_backend()){space.stream};
  }
}

/// A pool's pages start at multiples of this, which suits every element type.
inline constexpr std::int64_t kPageAlignment = 16;

struct PagePair {
  std::int32_t first;
  std::int32_t second;
};

/// Exchanges pages between two stores.
template <class E>
struct SwapPages {
  struct alignas(kPageAlignment) Piece {
    E elements[kPageAlignment / sizeof(E)];
  };

  const PagePair* pairs;
  Piece* first;
  Piece* second;
  std::int64_t pieces;

  ATTN_HD void operator()(std::int64_t row, Lane lane) const {
    Piece* const a = first + pairs[row].first * pieces;
    Piece* const b = second + pairs[row].second * pieces;
    for (std::int64_t i = lane.first; i < pieces; i += lane.step) {
      const Piece held = a[i];
      a[i] = b[i];
      b[i] = held;
    }
  }
};

/// One block of equal pages, with how many tables hold each, and a list of those that none does.
template <class Space>
class PageStore {
 public:
  enum class Size : std::uint8_t { Fixed, Growing };

  PageStore(Space space, std::int64_t pages, std::int64_t page_bytes, Size size)
      : space_(space), page_bytes_(page_bytes), size_(size) {
    resize(pages);
  }

  Space space() const { return space_; }
  bool grows() const { return size_ == Size::Growing; }
  std::int64_t page_bytes() const { return page_bytes_; }
  std::int64_t pages() const { return static_cast<std::int64_t>(holders_.size()); }
  std::int64_t free_pages() const { return static_cast<std::int64_t>(free_.size()); }
  std::int64_t list_bytes() const { return 2 * pages() * std::int64_t{sizeof(std::int32_t)}; }
  std::byte* at(std::int64_t page) { return memory_.data() + page * page_bytes_; }

  /// A page that one stream has freed may be the next that another writes, so a change of stream waits.
  void hand_over([[maybe_unused]] Space space) {
    if constexpr (!std::same_as<Space, Host>) {
      if (space.stream == space_.stream) return;
      space_.wait();
      space_ = space;
      memory_.hand_over(space);
    }
  }

  /// Makes sure that `count` pages can be taken. Growth is slow, since little spare room is what pages are
  /// for.
  void reserve(const char* operation, std::int64_t count) {
    if (count <= free_pages()) return;
    if (!grows()) {
      fail<PoolExhausted>(operation, ": it takes ", count, " pages and the pool has ", free_pages(),
                          " of its ", pages(),
                          " free; expected a larger pool, or caches evicted or destroyed first");
    }
    resize(pages() + larger(count - free_pages(), pages() / 16));
  }

  std::int32_t take() {
    const std::int32_t page = free_.back();
    free_.pop_back();
    return share(page);
  }

  std::int32_t share(std::int32_t page) {
    ++holders_[static_cast<std::size_t>(page)];
    return page;
  }

  /// The list has room for every page, so this never allocates.
  void release(std::int32_t page) noexcept {
    if (--holders_[static_cast<std::size_t>(page)] == 0) free_.push_back(page);
  }

  std::int32_t holders(std::int32_t page) const { return holders_[static_cast<std::size_t>(page)]; }

  void copy_page(std::int32_t to, PageStore& other, std::int32_t from) {
    if (page_bytes_ > 0) space_.copy(at(to), other.at(from), static_cast<std::size_t>(page_bytes_));
  }

  /// Both stores hold elements of type `E`, in pages of a pool's size.
  template <class E, class B>
  void swap_pages(const B& backend, const std::vector<PagePair>& pairs, PageStore& other) {
    using Piece = typename SwapPages<E>::Piece;
    if (pairs.empty()) return;
    const auto tables = lender(backend);
    const std::int64_t pieces = page_bytes_ / kPageAlignment;
    for_each_row(backend, static_cast<std::int64_t>(pairs.size()), 4 * pieces,
                 SwapPages<E>{lend(tables, pairs), reinterpret_cast<Piece*>(at(0)),
                              reinterpret_cast<Piece*>(other.at(0)), pieces});
  }

 private:
  /// Pages keep their numbers. New ones are handed out in rising order, so that a head's lie side by side.
  void resize(std::int64_t count) {
    if (count >= kPositionLimit)
      fail<ArgumentError>("cache: it would have ", count, " pages; expected fewer than ", kPositionLimit);
    Tensor<std::byte, Space> memory({count, page_bytes_}, Uninitialised{}, space_);
    if (memory_.size() > 0) space_.copy(memory.data(), memory_.data(), memory_.bytes());
    const std::int64_t before = pages();
    free_.reserve(static_cast<std::size_t>(count));
    holders_.reserve(static_cast<std::size_t>(count));
    holders_.resize(static_cast<std::size_t>(count));
    for (std::int64_t page = count; page > before;) free_.push_back(static_cast<std::int32_t>(--page));
    memory_ = std::move(memory);
  }

  Space space_;
  std::int64_t page_bytes_;
  Size size_;
  Tensor<std::byte, Space> memory_;
  std::vector<std::int32_t> holders_;
  std::vector<std::int32_t> free_;
};

}  // namespace detail
}  // namespace attn
