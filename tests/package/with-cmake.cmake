# Builds and runs the project in this folder against attn, from nothing.
#   ROUTE   install, from the .tar.gz; or fetch, from a git URL
#   USE     attn, lab, cuda, lab-cuda or mpi. What the other optional targets need is hidden

include("${CMAKE_CURRENT_LIST_DIR}/common.cmake")
make_work_folder()

if(ROUTE STREQUAL "install")
  unpack("${PACKAGES}" tar.gz)
  set(ENV{CMAKE_PREFIX_PATH} "${prefix}:$ENV{CMAKE_PREFIX_PATH}")
else()
  run("${ATTN_SOURCE}/scripts/git-snapshot.sh" "${work}/attn.git")
  string(REPLACE " " "%20" url "file://${work}/attn.git")
  list(APPEND configure "-DATTN_URL=${url}")
endif()
if(NOT USE MATCHES "lab")
  list(APPEND configure ${no_lab})
endif()
if(NOT USE MATCHES "mpi")
  list(APPEND configure ${no_mpi})
endif()
if(USE MATCHES "cuda")
  list(APPEND configure "-DCMAKE_CUDA_COMPILER=${CUDA_COMPILER}")
  if(CUDA_HOST_COMPILER)
    list(APPEND configure "-DCMAKE_CUDA_HOST_COMPILER=${CUDA_HOST_COMPILER}")
  endif()
else()
  list(APPEND configure ${no_cuda})
endif()

run(${configure} -S "${CMAKE_CURRENT_LIST_DIR}" -B "${work}/build" -DUSE=${USE})
run("${CMAKE_COMMAND}" --build "${work}/build" --target run)
file(REMOVE_RECURSE "${work}")
