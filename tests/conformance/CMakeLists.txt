function(attn_add_suite name)
  add_library(${name} OBJECT ${ARGN})
  target_link_libraries(${name} PRIVATE attn::attn doctest::doctest)
  target_include_directories(${name} PRIVATE "${PROJECT_SOURCE_DIR}/tests")
  target_compile_options(${name} PRIVATE -UNDEBUG)
  attn_set_build_flags(${name})
  # A .cu file that uses the reference has other instruction-set flags, and must align Eigen's memory alike.
  target_compile_definitions(${name} PUBLIC EIGEN_MAX_ALIGN_BYTES=64)
  if(NOT ATTN_TEST_EACH_ISA)
    target_link_libraries(${name} PRIVATE attn::native)
  endif()
endfunction()

# The cases that every fast backend must pass. A program links them with one definition of subject.hpp.
file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
attn_add_suite(attn-conformance ${sources})
set_target_properties(attn-conformance PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0) # they share a reference

# The same for layers. A program links it with one of matrix/on_*.
if(NOT ATTN_TEST_EACH_ISA)
  attn_add_suite(attn-matrix matrix/matrix_test.cpp)
  target_compile_options(attn-matrix PRIVATE -O1)
  attn_add_suite(attn-matrix-on-cpu matrix/on_cpu.cpp)
  target_compile_options(attn-matrix-on-cpu PRIVATE -O0)
endif()
