# Runs the CUDA backend's kernels and launch code on the host.
file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
add_library(attn-emulator STATIC ${sources})
target_link_libraries(attn-emulator PUBLIC attn::attn)
target_include_directories(attn-emulator BEFORE PUBLIC include)
# A program may link attn::attn first, and then -iquote is what puts this simt.hpp ahead of the real one.
target_compile_options(attn-emulator
  PUBLIC "-iquote${CMAKE_CURRENT_SOURCE_DIR}/include"
  PRIVATE -O2 -Wall -Wextra -Wpedantic -Wconversion -Wshadow $<$<BOOL:${ATTN_WERROR}>:-Werror>)
set_target_properties(attn-emulator PROPERTIES CXX_EXTENSIONS OFF CXX_SCAN_FOR_MODULES OFF)

# The inner loops check every address that they are given, so sanitizers would only slow them.
set_source_files_properties(src/cublas.cpp src/grid.cpp src/shared.cpp src/warp.cpp
  PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)

file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
attn_add_test_program(attn-emulator-tests SOURCES ${sources} LIBRARIES attn-emulator attn-test-main)
add_test(NAME emulator COMMAND attn-emulator-tests)

add_subdirectory(cute)
