# `make fuzz` builds it with Clang, and runs it.
if(TARGET attn::lab)
  attn_add_program(attn-fuzz PORTABLE SOURCES main.cpp LIBRARIES attn::lab)
  target_include_directories(attn-fuzz PRIVATE "${PROJECT_SOURCE_DIR}/tests")
  target_compile_definitions(attn-fuzz PRIVATE ATTN_FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")
  target_compile_options(attn-fuzz PRIVATE -O1 -g1 -UNDEBUG -fsanitize=fuzzer ${sanitizers})
  target_link_options(attn-fuzz PRIVATE -fsanitize=fuzzer ${sanitizers})
  set_target_properties(attn-fuzz PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
