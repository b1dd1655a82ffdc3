# The libraries that `make bench-peers` loads. No other build makes them.

add_custom_target(attn-peers)

function(attn_add_peer_library name)
  add_library(peers-${name} MODULE EXCLUDE_FROM_ALL ${name}.cpp)
  target_link_libraries(peers-${name} PRIVATE attn::attn attn::native ${ARGN})
  attn_set_build_flags(peers-${name})
  # Hidden, so that the compiler inlines as it would in a program. Without a compile command of their own,
  # `make lint` reads the sources in one unit with the other benchmarks, which saves most of the time.
  set_target_properties(peers-${name} PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON
    EXPORT_COMPILE_COMMANDS OFF PREFIX "" SUFFIX .so LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
  add_dependencies(attn-peers peers-${name})
endfunction()

attn_add_peer_library(attend)
if(TARGET attn::lab)
  attn_add_peer_library(decoder attn::lab)
endif()

if(NOT ATTN_BUILD_TESTS OR ATTN_TEST_EACH_ISA)
  return()
endif()
find_package(Python3 3.10 QUIET COMPONENTS Interpreter)
if(Python3_FOUND)
  add_test(NAME peers-report-verdicts COMMAND "${Python3_EXECUTABLE}" -B -m peers.report_test
    WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}/bench")
else()
  attn_add_skipped_test(peers-report-verdicts python)
endif()
