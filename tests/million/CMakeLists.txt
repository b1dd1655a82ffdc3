# `make test-million` builds and runs it.
attn_add_program(attn-million-tests SOURCES million_test.cpp LIBRARIES attn-test-main)
target_include_directories(attn-million-tests PRIVATE "${PROJECT_SOURCE_DIR}/tests")
set_target_properties(attn-million-tests PROPERTIES EXCLUDE_FROM_ALL ON)
