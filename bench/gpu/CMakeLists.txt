# The libraries that benchmark.py loads: one per operation, element type and mask, so that they compile side by side.

# Never built: it tells `make lint` how to read these files.
attn_emulate_sources(emulated attend.cu backward.cu)
add_library(attn-attend-for-lint OBJECT EXCLUDE_FROM_ALL ${emulated})
target_link_libraries(attn-attend-for-lint PRIVATE attn-emulator)
target_compile_definitions(attn-attend-for-lint PRIVATE ATTN_BENCH_ELEMENT=bf16 ATTN_BENCH_CAUSAL=1)

find_package(Python3 3.10 QUIET COMPONENTS Interpreter)
if(Python3_FOUND)
  add_test(NAME gpu-report-verdicts COMMAND "${Python3_EXECUTABLE}" -B "${CMAKE_CURRENT_SOURCE_DIR}/steps_test.py")
else()
  attn_add_skipped_test(gpu-report-verdicts python)
endif()

if(NOT ATTN_BUILD_CUDA)
  return()
endif()

add_custom_target(attn-gpu-report)
if(TARGET attn-gpu-tests)
  add_dependencies(attn-gpu-report attn-gpu-tests)
endif()

foreach(form IN ITEMS "attend;bf16" "attend;f16" "backward;bf16")
  list(POP_FRONT form operation element)
  foreach(mask IN ITEMS full causal)
    set(name ${operation}-${element}-${mask})
    add_library(${name} MODULE EXCLUDE_FROM_ALL ${operation}.cu)
    target_link_libraries(${name} PRIVATE attn::cuda)
    target_compile_definitions(${name} PRIVATE
      ATTN_BENCH_ELEMENT=${element} ATTN_BENCH_CAUSAL=$<STREQUAL:${mask},causal>)
    attn_set_build_flags(${name})
    # Hidden, or the libraries would share their inline functions, and with them one library's CUDA runtime.
    set_target_properties(${name} PROPERTIES CUDA_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON
      PREFIX "" LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
    add_dependencies(attn-gpu-report ${name})
  endforeach()
endforeach()

# The long tests build two of them, for one architecture, so that they cannot rot between runs on a GPU.
list(GET CMAKE_CUDA_ARCHITECTURES -1 architecture)
foreach(operation IN ITEMS attend backward)
  attn_build_in_long_test(gpu-report-${operation} ${operation}-bf16-causal)
  set_target_properties(${operation}-bf16-causal PROPERTIES CUDA_ARCHITECTURES ${architecture})
endforeach()
