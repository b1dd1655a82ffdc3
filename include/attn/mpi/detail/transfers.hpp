#pragma once

#include <mpi.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "attn/core/shape.hpp"
#include "attn/mpi/group.hpp"

namespace attn::detail::sharded {

/// Host memory on its way to or from other ranks. Both ends must state the same size.
class Transfers {
 public:
  /// MPI counts in `int`, so more than this goes as several messages, which arrive in order.
  static constexpr std::int64_t kMessageBytes = std::int64_t{1} << 30;

  explicit Transfers(const mpi::Group& group, std::int64_t message_bytes = kMessageBytes)
      : communicator_(group.communicator()), message_bytes_(message_bytes) {}

  /// Makes room to track two transfers of up to `bytes` each. Beyond that, `send` and `receive` allocate, and
  /// a rank that failed there would leave the others waiting.
  void reserve_two(std::int64_t bytes) {
    requests_.reserve(static_cast<std::size_t>(2 * ceil_div(bytes, message_bytes_)));
  }

  void send(const void* data, std::int64_t bytes, int to) {
    for (std::int64_t done = 0; done < bytes; done += message_bytes_) {
      MPI_Isend(static_cast<const std::byte*>(data) + done, next_message(bytes - done), MPI_BYTE, to, 0,
                communicator_, &requests_.emplace_back());
    }
  }

  void receive(void* data, std::int64_t bytes, int from) {
    for (std::int64_t done = 0; done < bytes; done += message_bytes_) {
      MPI_Irecv(static_cast<std::byte*>(data) + done, next_message(bytes - done), MPI_BYTE, from, 0,
                communicator_, &requests_.emplace_back());
    }
  }

  /// Moves what can move without waiting. Open MPI works only within its calls, and a call may move just one
  /// fragment.
  void advance() {
    constexpr int kMostCalls = 64;
    for (int call = 0; call < kMostCalls && !requests_.empty(); ++call) {
      int are_done = 0;
      MPI_Testall(static_cast<int>(requests_.size()), requests_.data(), &are_done, MPI_STATUSES_IGNORE);
      if (are_done != 0) requests_.clear();
    }
  }

  void wait() {
    if (requests_.empty()) return;
    MPI_Waitall(static_cast<int>(requests_.size()), requests_.data(), MPI_STATUSES_IGNORE);
    requests_.clear();
  }

 private:
  int next_message(std::int64_t left) const { return static_cast<int>(std::min(left, message_bytes_)); }

  MPI_Comm communicator_;
  std::int64_t message_bytes_;
  std::vector<MPI_Request> requests_;
};

}  // namespace attn::detail::sharded
