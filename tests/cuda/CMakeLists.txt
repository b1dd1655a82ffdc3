# The conformance suite and the *_test.cu files run twice: against the emulator, and through nvcc where there is a GPU.

file(GLOB cases CONFIGURE_DEPENDS *_test.cu)
file(GLOB emulator_cases CONFIGURE_DEPENDS emulated/*_test.cpp)
attn_join_sources("${CMAKE_CURRENT_BINARY_DIR}/emulator_cases.cpp" ${cases} ${emulator_cases})
attn_emulate_sources(sources subject.cu ../conformance/matrix/on_cuda.cu main.cu)
attn_add_test_program(attn-emulated-tests SOURCES ${sources} "${CMAKE_CURRENT_BINARY_DIR}/emulator_cases.cpp"
  LIBRARIES attn-emulator attn-conformance attn-matrix doctest::doctest)
target_compile_options(attn-emulated-tests PRIVATE -O1)
# The cases have small inputs, and the linker gives them the optimised kernels of the files before them.
set_source_files_properties("${CMAKE_CURRENT_BINARY_DIR}/emulated/main.cu.cpp"
  "${CMAKE_CURRENT_BINARY_DIR}/emulator_cases.cpp" PROPERTIES COMPILE_OPTIONS -O0)
foreach(order IN ITEMS forward reverse)
  add_test(NAME emulated-${order} COMMAND attn-emulated-tests --test-suite-exclude=long)
  set_tests_properties(emulated-${order} PROPERTIES ENVIRONMENT ATTN_EMULATOR_ORDER=${order})
  attn_set_test_cost(30 emulated-${order})
endforeach()
set_tests_properties(emulated-forward PROPERTIES LABELS long)

# The kernels and the emulator once more, under AddressSanitizer. Only it sees a plain load or store that overruns.
# Watching the scope of every inlined temporary too would take half as long again to compile.
include(CheckCXXSourceCompiles)
set(CMAKE_REQUIRED_QUIET ON)
set(CMAKE_REQUIRED_LINK_OPTIONS -fsanitize=address)
check_cxx_source_compiles("int main() {}" ATTN_HAS_ASAN)
if(ATTN_HAS_ASAN)
  attn_emulate_sources(sources subject.cu main.cu)
  # The emulator speaks to ASan in these three files, which take the place of the library's own.
  attn_add_test_program(attn-emulated-asan SOURCES ${sources} ../emulator/src/arena.cpp ../emulator/src/fiber.cpp
    ../emulator/src/launch.cpp
    LIBRARIES attn-emulator attn-conformance doctest::doctest)
  target_compile_options(attn-emulated-asan PRIVATE -O1 -fsanitize=address -fno-sanitize-address-use-after-scope)
  target_link_options(attn-emulated-asan PRIVATE -fsanitize=address)
  add_test(NAME emulated-asan COMMAND attn-emulated-asan)
  attn_set_test_cost(100 emulated-asan)
  set(already_run "--source-file-exclude=*/conformance/*_test.cpp")
  add_test(NAME emulated-matrix COMMAND attn-emulated-tests "--source-file=*/matrix_test.cpp")
else()
  attn_add_skipped_test(emulated-asan AddressSanitizer)
endif()
add_test(NAME emulated COMMAND attn-emulated-tests ${already_run})
attn_set_test_cost(30 emulated)

attn_emulate_sources(sources long/gradients.cu main.cu)
attn_add_program(attn-emulated-gradients SOURCES ${sources} LIBRARIES attn-emulator doctest::doctest)
target_include_directories(attn-emulated-gradients PRIVATE "${PROJECT_SOURCE_DIR}/tests")
target_compile_options(attn-emulated-gradients PRIVATE -O1 -UNDEBUG)
attn_build_in_long_test(emulated-gradients-build attn-emulated-gradients)
add_test(NAME emulated-gradients COMMAND attn-emulated-gradients)
set_tests_properties(emulated-gradients-build PROPERTIES FIXTURES_SETUP emulated-gradients)
set_tests_properties(emulated-gradients PROPERTIES LABELS long FIXTURES_REQUIRED emulated-gradients)

if(ATTN_BUILD_CUDA)
  # The host code of these files only launches kernels and checks small results. Device code is still optimised.
  string(REPLACE -O2 -O0 CMAKE_CUDA_FLAGS_RELEASE "${CMAKE_CUDA_FLAGS_RELEASE}")
  attn_join_sources("${CMAKE_CURRENT_BINARY_DIR}/cases.cu" ${cases})
  attn_add_suite(attn-gpu-cases "${CMAKE_CURRENT_BINARY_DIR}/cases.cu" subject.cu)
  attn_add_suite(attn-gpu-matrix ../conformance/matrix/on_cuda.cu)
  target_link_libraries(attn-gpu-cases PRIVATE attn::cuda)
  target_link_libraries(attn-gpu-matrix PRIVATE attn::cuda)
  set(matrix attn-matrix attn-gpu-matrix)
  if(ATTN_QUICK_BUILD)
    set(matrix "")
    attn_build_in_long_test(nvcc-matrix attn-gpu-matrix)
  endif()
  # The optimised objects come first, as in attn-kernel-tests.
  attn_add_test_program(attn-gpu-tests SOURCES main.cu
    LIBRARIES attn-conformance ${matrix} attn-gpu-cases doctest::doctest)
  attn_stop_at_ptx(attn-gpu-tests attn-gpu-cases attn-gpu-matrix)
  add_test(NAME gpu COMMAND attn-gpu-tests)
  set_tests_properties(gpu PROPERTIES SKIP_RETURN_CODE 77)
endif()

if(TARGET attn-lab-tests AND TARGET attn-lab-commands)
  attn_emulate_sources(sources ../../examples/lab/cuda/model.cu)
  attn_add_program(attn-lab-emulated SOURCES ${sources} LIBRARIES attn-emulator attn-lab-commands)
  target_compile_options(attn-lab-emulated PRIVATE -O1 -UNDEBUG)
  target_compile_definitions(attn-lab-tests PRIVATE ATTN_LAB_EMULATED="${PROJECT_BINARY_DIR}/bin/attn-lab-emulated")
  target_link_libraries(attn-lab-tests PRIVATE attn-emulator)
  attn_build_in_long_test(lab-emulated-build attn-lab-emulated)
  add_test(NAME lab-long COMMAND attn-lab-tests --test-suite=long)
  set_tests_properties(lab-emulated-build PROPERTIES FIXTURES_SETUP lab-emulated)
  set_tests_properties(lab-long PROPERTIES LABELS long FIXTURES_REQUIRED lab-emulated)
endif()
