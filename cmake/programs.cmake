# Which of the project's own programs are built, and with what flags. None of it reaches users' targets.

# In a top-level build each group starts on if its dependencies are there. Once on, it requires them.
set(can_build_lab OFF)
set(can_build_tests OFF)
set(can_build_benchmarks OFF)
if(PROJECT_IS_TOP_LEVEL)
  find_package(CLI11 CONFIG QUIET)
  find_package(doctest CONFIG QUIET)
  find_package(benchmark CONFIG QUIET)
  if(CLI11_FOUND AND TARGET attn::lab)
    set(can_build_lab ON)
  endif()
  set(can_build_tests ${doctest_FOUND})
  set(can_build_benchmarks ${benchmark_FOUND})
endif()
option(ATTN_BUILD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(ATTN_BUILD_LAB "Build attn-lab (needs attn::lab and CLI11)" ${can_build_lab})
option(ATTN_BUILD_TESTS "Build the tests (needs doctest)" ${can_build_tests})
option(ATTN_BUILD_BENCHMARKS "Build attn-bench (needs Google Benchmark)" ${can_build_benchmarks})
option(ATTN_WERROR "Treat warnings in attn's programs as errors" OFF)
option(ATTN_QUICK_BUILD "Leave the examples and what nvcc compiles unoptimised, and make no code of the docs" OFF)

# GCC collects its garbage from 128 MiB on, which takes a tenth of its time. From 1 GiB on, few files need it.
if(ATTN_QUICK_BUILD AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:--param=ggc-min-heapsize=1048576>)
endif()

# Writes a file that includes the others. Compiled as one, they share the templates that they instantiate.
function(attn_join_sources joined)
  set(lines "")
  foreach(source IN LISTS ARGN)
    string(APPEND lines "#include \"${source}\"\n")
  endforeach()
  file(CONFIGURE OUTPUT "${joined}" @ONLY CONTENT "@lines@")
endfunction()

include(cmake/cuda-programs.cmake)

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
  endif()
  message(STATUS "attn: examples ${ATTN_BUILD_EXAMPLES}, attn-lab ${ATTN_BUILD_LAB}, "
                 "tests ${ATTN_BUILD_TESTS}, benchmarks ${ATTN_BUILD_BENCHMARKS}, CUDA ${ATTN_BUILD_CUDA}")
endif()

# The warnings and optimisation of every target of the project's own.
function(attn_set_build_flags target)
  set(warnings -Wall -Wextra -Wconversion -Wshadow)
  # -O2 overrides Release's -O3: the library promises its full speed at -O2, so that is what we measure.
  set(cxx_flags $<$<NOT:$<CONFIG:Debug>>:-O2> ${warnings} -Wpedantic)
  # No -Wpedantic, which objects to the line markers in what nvcc hands its host compiler.
  list(TRANSFORM warnings PREPEND -Xcompiler= OUTPUT_VARIABLE cuda_flags)
  if(ATTN_WERROR)
    list(APPEND cxx_flags -Werror)
    list(APPEND cuda_flags -Werror=all-warnings -Xcompiler=-Werror)
  endif()
  target_compile_options(${target} PRIVATE
    "$<$<COMPILE_LANGUAGE:CXX>:${cxx_flags}>" "$<$<COMPILE_LANGUAGE:CUDA>:${cuda_flags}>")
  set_target_properties(${target} PROPERTIES CXX_EXTENSIONS OFF CXX_SCAN_FOR_MODULES OFF)
endfunction()

# attn_add_program(name SOURCES files... [LIBRARIES targets...] [PORTABLE])
# A .cu file among the sources brings in attn::cuda. PORTABLE leaves the instruction set to the caller.
function(attn_add_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "PORTABLE" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE attn::attn ${arg_LIBRARIES})
  if(arg_SOURCES MATCHES "\\.cu(;|$)")
    target_link_libraries(${name} PRIVATE attn::cuda)
  endif()
  if(NOT arg_PORTABLE)
    target_link_libraries(${name} PRIVATE attn::native)
  endif()
  attn_set_build_flags(${name})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
endfunction()

# attn_add_mpi_test(name ranks target arguments...) runs on this host alone. A hang fails it.
function(attn_add_mpi_test name ranks target)
  add_test(NAME ${name} COMMAND "${PROJECT_SOURCE_DIR}/scripts/mpirun-here.sh" ${ranks} $<TARGET_FILE:${target}> ${ARGN})
  # MPI keeps memory until the process ends, which LeakSanitizer would report.
  set_tests_properties(${name} PROPERTIES TIMEOUT 300
    ENVIRONMENT "MPIEXEC=${MPIEXEC_EXECUTABLE};OMP_NUM_THREADS=1;ASAN_OPTIONS=detect_leaks=0")
endfunction()
