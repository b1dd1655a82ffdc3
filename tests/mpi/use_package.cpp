// What tests/package builds against the installed attn::mpi.
#include <mpi.h>

#include <attn/mpi/all.hpp>

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  const attn::mpi::Group group;
  const attn::mpi::Shard shard = attn::mpi::zigzag(8, group.rank(), group.size());
  MPI_Finalize();
  return shard.tokens() == 4 ? 0 : 1;
}
