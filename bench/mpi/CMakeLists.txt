# `make bench-mpi` builds and runs it.
if(TARGET attn::mpi)
  attn_add_program(attn-bench-mpi SOURCES prefill.cpp ../harness/operands.cpp LIBRARIES attn::mpi)
  set_target_properties(attn-bench-mpi PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
