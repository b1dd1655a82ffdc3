find_package(benchmark CONFIG REQUIRED)
if(NOT TARGET attn_utf8proc)
  message(STATUS "attn: no attn-bench, for want of utf8proc")
  return()
endif()

# nvcc would double the build's time, so its cases are built only where they can run.
set(has_gpu OFF)
if(ATTN_BUILD_CUDA AND NOT ATTN_QUICK_BUILD)
  execute_process(COMMAND nvidia-smi -L OUTPUT_VARIABLE gpus ERROR_QUIET)
  if(gpus MATCHES "^GPU ")
    set(has_gpu ON)
  endif()
endif()
option(ATTN_BENCH_CUDA "Give attn-bench its cases on Cuda (needs ATTN_BUILD_CUDA)" ${has_gpu})

file(GLOB harness CONFIGURE_DEPENDS harness/*.cpp)
file(GLOB cases CONFIGURE_DEPENDS *_bench.cpp)
if(ATTN_BENCH_CUDA AND ATTN_BUILD_CUDA)
  list(APPEND cases cuda_cases.cu)
endif()
attn_add_program(attn-bench SOURCES ${cases} ${harness} LIBRARIES benchmark::benchmark attn_utf8proc)
if(NOT cuda_cases.cu IN_LIST cases)
  target_compile_definitions(attn-bench PRIVATE ATTN_BENCH_WITHOUT_CUDA)
endif()

if(ATTN_QUICK_BUILD)
  target_compile_options(attn-bench PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O0>)
  set_target_properties(attn-bench PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
else()
  # Files that share kernels are compiled as one. Any other file is compiled alone, so an edit to it is quick.
  set_target_properties(attn-bench PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  set_source_files_properties(${harness} PROPERTIES UNITY_GROUP harness)
  set_source_files_properties(cache_bench.cpp eviction_bench.cpp PROPERTIES UNITY_GROUP caches)
  set_source_files_properties(attention_bench.cpp self_test_bench.cpp PROPERTIES UNITY_GROUP attention)
  set_source_files_properties(mask_bench.cpp policy_bench.cpp PROPERTIES UNITY_GROUP policies)

  if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    attn_add_program(attn-bench-avx2 PORTABLE SOURCES avx2_cases.cpp ${harness}
                     LIBRARIES benchmark::benchmark attn_utf8proc)
    target_compile_options(attn-bench-avx2 PRIVATE -mavx2 -mfma -mf16c)
    set_target_properties(attn-bench-avx2 PROPERTIES EXCLUDE_FROM_ALL ON UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  endif()
endif()

# `make test` does not build the benchmarks, so this runs only if something else has.
if(ATTN_BUILD_TESTS)
  add_test(NAME bench-report COMMAND ${CMAKE_COMMAND} -DPROGRAM=$<TARGET_FILE:attn-bench>
           -DFOLDER=${CMAKE_CURRENT_BINARY_DIR}/test-report -P ${CMAKE_CURRENT_SOURCE_DIR}/report_test.cmake)
  set_tests_properties(bench-report PROPERTIES SKIP_REGULAR_EXPRESSION "attn-bench is not built")
endif()
