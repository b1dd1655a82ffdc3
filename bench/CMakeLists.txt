find_package(benchmark CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *_bench.cpp)
if(sources)
  attn_add_program(attn-bench SOURCES ${sources} LIBRARIES benchmark::benchmark)
  set_target_properties(attn-bench PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0) # they share kernels
endif()
