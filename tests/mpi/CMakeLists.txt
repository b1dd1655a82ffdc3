# One launch of four ranks runs every case: each takes as many of them as it needs.

if(NOT TARGET attn::mpi)
  attn_add_skipped_test(mpi MPI)
  return()
endif()

file(GLOB cases CONFIGURE_DEPENDS *_test.cpp *_test.cu)
attn_join_sources("${CMAKE_CURRENT_BINARY_DIR}/cases.cpp" ${cases})
attn_add_test_program(attn-mpi-tests SOURCES "${CMAKE_CURRENT_BINARY_DIR}/cases.cpp" main.cpp
  LIBRARIES attn-emulator attn::mpi doctest::doctest)
target_compile_options(attn-mpi-tests PRIVATE ${unoptimised})
attn_add_mpi_test(mpi 4 attn-mpi-tests --test-suite-exclude=long)
attn_set_test_cost(10 mpi)

# It takes 5 GB.
attn_add_mpi_test(mpi-large-message 2 attn-mpi-tests --test-suite=long)
set_tests_properties(mpi-large-message PROPERTIES LABELS long RUN_SERIAL ON)

if(ATTN_BUILD_CUDA)
  attn_add_suite(attn-mpi-nvcc device_test.cu)
  target_link_libraries(attn-mpi-nvcc PRIVATE attn::mpi attn::cuda)
  attn_stop_at_ptx(attn-mpi-nvcc)
  attn_build_in_long_test(nvcc-mpi attn-mpi-nvcc)
endif()
