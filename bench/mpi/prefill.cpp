// Causal prefill on all ranks, of one thread each, against one rank. Usage: attn-bench-mpi [TOKENS]
#include <mpi.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <string_view>
#include <thread>

#include "../harness/operands.hpp"
#include "attn/attn.hpp"
#include "attn/mpi/all.hpp"

namespace bench::ring {

namespace mpi = attn::mpi;
using attn::Tensor;

double seconds_waited = 0;

/// A barrier that sleeps, so that idle ranks take nothing from the one that is timed.
void rest() {
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Ibarrier(MPI_COMM_WORLD, &request);
  for (int is_done = 0; is_done == 0; std::this_thread::sleep_for(std::chrono::milliseconds(1)))
    MPI_Test(&request, &is_done, MPI_STATUS_IGNORE);
}

double most_of_all(double own) {
  MPI_Allreduce(MPI_IN_PLACE, &own, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return own;
}

/// The slowest rank's seconds, and the most that any spent waiting for a parcel.
struct Timing {
  double seconds = INFINITY;
  double waited = 0;

  template <class Work>
  void improve(const Work& work) {
    MPI_Barrier(MPI_COMM_WORLD);
    seconds_waited = 0;
    const double start = MPI_Wtime();
    work();
    const double own = MPI_Wtime() - start;
    rest();
    const Timing now{most_of_all(own), most_of_all(seconds_waited)};
    if (now.seconds < seconds) *this = now;
  }
};

class Contest {
 public:
  explicit Contest(const Size& size)
      : q_(noise<float>(size.q_shape(), 1)),
        k_(noise<float>(size.k_shape(), 2)),
        v_(noise<float>(size.v_shape(), 3)) {}

  /// Each of the first `ranks` ranks does all of the work.
  void time_whole(int ranks, Timing& timing) const {
    timing.improve([&] {
      if (world_.rank() < ranks) attn::attend(cpu_, spec(), q_, k_, v_);
    });
  }

  /// It throws unless this rank's last rows are those of one process.
  void time_ring(const mpi::Shard& shard, Timing& timing) const {
    const auto q = mpi::take(cpu_, shard, q_);
    const auto k = mpi::take(cpu_, shard, k_);
    const auto v = mpi::take(cpu_, shard, v_);
    attn::Result<float> result;
    timing.improve([&] { result = mpi::prefill(cpu_, world_, spec(), q, k, v, shard); });
    world_.together([&] {
      if (shard.tokens() == 0) return;
      const auto expected = attn::attend(cpu_, spec(), q_.view().slice(2, shard.end() - 1, 1), k_, v_,
                                         {.q_start = shard.end() - 1});
      const auto got = attn::to_host(result.out.view().slice(2, shard.tokens() - 1, 1));
      const auto is_near = [](float a, float b) { return std::fabs(a - b) <= 2e-6F; };
      if (!std::equal(got.begin(), got.end(), expected.out.begin(), is_near))
        throw attn::Error("the ring's result differs from one process's");
    });
  }

  const mpi::Group& world() const { return world_; }

 private:
  static auto spec() -> decltype(causal().position(attn::position::Rope{{.dim = 128}})) {
    return causal().position(attn::position::Rope{{.dim = 128}});
  }

  mpi::Group world_;
  attn::Cpu cpu_{.threads = 1};
  Tensor<float> q_;
  Tensor<float> k_;
  Tensor<float> v_;
};

void run(std::int64_t tokens) {
  constexpr int kRounds = 8;  // a busy neighbour on either core spoils a round
  constexpr double kTarget = 1.7;
  const Size size = prefill(8, 2, tokens);
  const Contest contest(size);
  const int rank = contest.world().rank();
  const int ranks = contest.world().size();
  Timing alone;
  Timing side_by_side;
  Timing zigzag;
  Timing striped;
  for (int round = 0; round < kRounds; ++round) {
    contest.time_whole(1, alone);
    contest.time_whole(ranks, side_by_side);
    contest.time_ring(mpi::zigzag(tokens, rank, ranks), zigzag);
    contest.time_ring(mpi::striped(tokens, rank, ranks), striped);
  }
  if (rank > 0) return;
  std::printf("Causal fp32 prefill with RoPE, %s, one thread a rank, best of %d\n", size.text().c_str(),
              kRounds);
  std::printf("1 rank, attend    %7.3f s\n", alone.seconds);
  const auto print = [&](const char* name, const Timing& timing) {
    std::printf("%d ranks, %-8s %7.3f s  %.2fx  waited %.3f s for parcels\n", ranks, name, timing.seconds,
                alone.seconds / timing.seconds, timing.waited);
  };
  print("zigzag", zigzag);
  print("striped", striped);
  std::printf("The machine allows %.2fx: %d whole prefills side by side take %.3f s\n",
              ranks * alone.seconds / side_by_side.seconds, ranks, side_by_side.seconds);
  if (ranks == 2)
    std::printf("Target, %.1fx on a zigzag: %s\n", kTarget,
                alone.seconds >= kTarget * zigzag.seconds ? "met" : "missed");
}

}  // namespace bench::ring

// NOLINTNEXTLINE(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
extern "C" int MPI_Waitall(int count, MPI_Request* requests, MPI_Status* statuses) {
  const double start = MPI_Wtime();
  const int status = PMPI_Waitall(count, requests, statuses);
  bench::ring::seconds_waited += MPI_Wtime() - start;
  return status;
}

int main(int argc, char** argv) {
  const std::string_view text = argc > 1 ? argv[1] : "12288";
  std::int64_t tokens = 0;
  const auto parsed = std::from_chars(text.data(), text.data() + text.size(), tokens);
  if (argc > 2 || parsed.ptr != text.data() + text.size() || tokens < 1 || tokens > 1 << 20) {
    std::fputs("attn-bench-mpi: expected at most one argument, the tokens, from 1 to 1048576\n", stderr);
    return 2;
  }
  int provided = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
  bench::ring::run(tokens);
  MPI_Finalize();
}
