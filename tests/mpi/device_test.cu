// Device tensors, staged through the host.
#include <doctest/doctest.h>

#include "attn/cuda.hpp"
#include "cuda/test_stream.hpp"
#include "mpi/cases.hpp"

namespace mpi_test::device {

TEST_CASE("on a device, prefill and decoding equal one process") {
  for (const int ranks : {1, 3}) {
    on_ranks(ranks, [](const mpi::Group& group) {
      check_prefill(test_backend(), group, 60, 32);
      check_tables_of_positions(test_backend(), group);
      check_decode(test_backend(), group);
      check_caches(test_backend(), group, attn::cache::Paged{}, false);
    });
  }
}

}  // namespace mpi_test::device
