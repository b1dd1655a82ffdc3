# The kernel tests, once for each instruction set that this compiler's target has a SIMD path for.

include(CheckCXXSourceRuns)
add_subdirectory(conformance)

# attn_add_isa_test(name [FLAGS options...] [NEEDS cpu features...])
function(attn_add_isa_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "FLAGS;NEEDS")
  attn_add_test_program(kernel-${name} PORTABLE SOURCES kernel_test.cpp LIBRARIES attn-conformance attn-test-main)
  target_compile_options(kernel-${name} PRIVATE ${arg_FLAGS})
  foreach(feature IN LISTS arg_NEEDS)
    check_cxx_source_runs("int main() { return !__builtin_cpu_supports(\"${feature}\"); }" ATTN_CPU_${feature})
    if(NOT ATTN_CPU_${feature})
      add_test(NAME "kernel-${name}-compiled-only" COMMAND "${CMAKE_COMMAND}" -E echo "This CPU lacks ${feature}")
      set_tests_properties("kernel-${name}-compiled-only" PROPERTIES SKIP_REGULAR_EXPRESSION "lacks")
      return()
    endif()
  endforeach()
  add_test(NAME kernel-${name} COMMAND kernel-${name})
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  attn_add_isa_test(x86-64 FLAGS -march=x86-64)
  attn_add_isa_test(avx2 FLAGS -march=x86-64-v3 NEEDS avx2 fma bmi2)
  attn_add_isa_test(avx512 FLAGS -march=x86-64-v4 NEEDS avx512f avx512bw avx512cd avx512dq avx512vl)
  # AVX-512's tile shapes on narrower registers, so that they run where the instructions cannot.
  attn_add_isa_test(16-lanes FLAGS -DATTN_DETAIL_WIDE_LANES -Wno-psabi)

  if(ATTN_CPU_avx2)
    add_library(mixed-native OBJECT mixed_flags/attend.cpp)
    target_link_libraries(mixed-native PRIVATE attn::attn attn::native)
    target_compile_definitions(mixed-native PRIVATE ATTEND=attend_natively)
    attn_add_test_program(mixed-flags PORTABLE SOURCES mixed_flags/mixed_test.cpp mixed_flags/attend.cpp
      LIBRARIES mixed-native attn-test-main)
    add_test(NAME mixed-flags COMMAND mixed-flags)
  endif()
else()
  attn_add_isa_test(${CMAKE_SYSTEM_PROCESSOR})
endif()
