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

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
  endif()
  message(STATUS "attn: examples ${ATTN_BUILD_EXAMPLES}, attn-lab ${ATTN_BUILD_LAB}, "
                 "tests ${ATTN_BUILD_TESTS}, benchmarks ${ATTN_BUILD_BENCHMARKS}")
endif()

# attn_add_program(name SOURCES files... [LIBRARIES targets...] [PORTABLE])
# PORTABLE leaves the instruction set to the caller.
function(attn_add_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "PORTABLE" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE attn::attn ${arg_LIBRARIES})
  if(NOT arg_PORTABLE)
    target_link_libraries(${name} PRIVATE attn::native)
  endif()
  # -O2 overrides Release's -O3: the library promises its full speed at -O2, so that is what we measure.
  target_compile_options(${name} PRIVATE
    $<$<NOT:$<CONFIG:Debug>>:-O2> -Wall -Wextra -Wpedantic -Wconversion -Wshadow
    $<$<BOOL:${ATTN_WERROR}>:-Werror>)
  set_target_properties(${name} PROPERTIES
    CXX_EXTENSIONS OFF
    CXX_SCAN_FOR_MODULES OFF
    RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
endfunction()
