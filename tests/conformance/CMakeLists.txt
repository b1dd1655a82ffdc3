# The cases that every fast backend must pass. A program links them with one definition of subject.hpp.
file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
add_library(attn-conformance OBJECT ${sources})
target_link_libraries(attn-conformance PRIVATE attn::attn doctest::doctest)
target_include_directories(attn-conformance PRIVATE "${PROJECT_SOURCE_DIR}/tests")
target_compile_options(attn-conformance PRIVATE -UNDEBUG)
attn_set_build_flags(attn-conformance)
# A .cu file that uses the reference has other instruction-set flags, and must align Eigen's memory alike.
target_compile_definitions(attn-conformance PUBLIC EIGEN_MAX_ALIGN_BYTES=64)

# attn-kernel-tests uses Eigen in another file too, and Eigen needs one instruction set throughout a program.
if(TARGET attn-kernel-tests)
  target_link_libraries(attn-conformance PRIVATE attn::native)
endif()
