find_package(benchmark CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *_bench.cpp)
if(sources)
  attn_add_program(attn-bench SOURCES ${sources} LIBRARIES benchmark::benchmark)
endif()
