#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <iterator>
#include <type_traits>
#include <utility>
#include <vector>

#include "attn/core/loop.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/serial.hpp"
#include "attn/core/tensor.hpp"

namespace attn {
namespace detail {

/// Writes the bytes that it carries. They travel as a kernel's argument, so unlike a copy from host memory
/// this never waits, and can be captured in a graph.
struct Parcel {
  static constexpr std::int64_t kBytes = 2048;

  std::byte* to;
  std::byte bytes[kBytes];

  ATTN_HD void operator()(std::int64_t i) const { to[i] = bytes[i]; }
};

/// A call that is only measured reads no table.
enum class CallUse : std::uint8_t { Run, Measure };

/// What `bind` gets in place of a device backend: that backend, and the owner of the tables lent to one call.
template <class B>
class Lender : public B {
 public:
  Lender(const B& backend, CallUse use) : B(backend), use_(use) {}

  const void* copy_of(const void* table, std::int64_t bytes) const {
    if (use_ == CallUse::Measure) return table;
    std::byte* const copy = tables_.emplace_back(unfilled<std::byte>(*this, {bytes})).data();
    for (std::int64_t first = 0; first < bytes; first += Parcel::kBytes) {
      const std::int64_t count = std::min(bytes - first, std::int64_t{Parcel::kBytes});
      Parcel parcel{copy + first, {}};
      std::memcpy(parcel.bytes, static_cast<const std::byte*>(table) + first,
                  static_cast<std::size_t>(count));
      this->for_each(count, 1, parcel);
    }
    return copy;
  }

 private:
  CallUse use_;
  mutable std::vector<Tensor<std::byte, typename B::Space>> tables_;
};

/// The same on the host, where only tables that `bind` made need an owner.
class HostLender : public Serial {
 public:
  HostLender() = default;

  /// A copy owns only what it is given itself.
  HostLender(const HostLender& other) : Serial(other) {}
  HostLender(HostLender&& other) noexcept : latest_(std::exchange(other.latest_, nullptr)) {}
  HostLender& operator=(const HostLender&) = delete;

  ~HostLender() {
    while (latest_ != nullptr) delete std::exchange(latest_, latest_->earlier);
  }

  template <class Table>
  const Table& keep(Table table) const {
    auto* const kept = new KeptTable<Table>(std::move(table));
    kept->earlier = std::exchange(latest_, kept);
    return kept->table;
  }

 private:
  // Every call compiles this list, and a vector of smart pointers takes several times as long.
  struct Kept {
    virtual ~Kept() = default;
    Kept* earlier = nullptr;
  };

  template <class Table>
  struct KeptTable final : Kept {
    explicit KeptTable(Table&& given) : table(std::move(given)) {}
    Table table;
  };

  mutable Kept* latest_ = nullptr;
};

/// The backend to bind policies with. It must live until the work that uses them is queued.
template <class B>
auto lender([[maybe_unused]] const B& backend, [[maybe_unused]] CallUse use = CallUse::Run) {
  if constexpr (std::same_as<typename B::Space, Host>) {
    return HostLender();
  } else {
    return Lender<B>(backend, use);
  }
}

}  // namespace detail

/// For a policy's `bind`: where this call's kernels can read a contiguous table in host memory. A device gets
/// a copy at each call, so keep a large table in a device tensor. The host borrows a const table, such as a
/// member, which must outlive the call. It keeps any other, such as one that `bind` has just filled.
template <class B, class Table>
auto lend([[maybe_unused]] const B& backend, Table&& table) {
  using T = std::remove_cvref_t<decltype(*std::data(table))>;
  static_assert(std::is_trivially_copyable_v<T>, "attn::lend takes a table of plain values");
  if constexpr (!std::same_as<typename B::Space, Host>) {
    const auto bytes = static_cast<std::int64_t>(std::size(table) * sizeof(T));
    return static_cast<const T*>(backend.copy_of(std::data(table), bytes));
  } else if constexpr (!std::is_lvalue_reference_v<Table>) {
    return static_cast<const T*>(std::data(backend.keep(std::forward<Table>(table))));
  } else if constexpr (std::is_const_v<std::remove_reference_t<Table>>) {
    return static_cast<const T*>(std::data(table));
  } else {
    return backend.keep(std::vector<T>(std::data(table), std::data(table) + std::size(table))).data();
  }
}

}  // namespace attn
