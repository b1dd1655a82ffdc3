# Builds and runs the project in this folder against attn, from nothing. tests/CMakeLists.txt passes:
#   ROUTE   install or fetch
#   USE     attn, lab, cuda, lab-cuda or mpi. What the other optional targets need is hidden
#   ATTN_SOURCE, WORK, GENERATOR, COMPILER, CUDA_COMPILER, CUDA_HOST_COMPILER, PREFIX_PATH

function(run)
  execute_process(COMMAND "${CMAKE_COMMAND}" ${ARGN} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

set(configure -G "${GENERATOR}" "-DCMAKE_CXX_COMPILER=${COMPILER}" --no-warn-unused-cli)
set(no_cuda -DCMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit=ON)
set(no_mpi -DCMAKE_DISABLE_FIND_PACKAGE_MPI=ON)
set(no_lab "")
foreach(package IN ITEMS nlohmann_json CURL CLI11 doctest benchmark)
  list(APPEND no_lab -DCMAKE_DISABLE_FIND_PACKAGE_${package}=ON)
endforeach()
unset(ENV{CMAKE_BUILD_TYPE})
unset(ENV{MAKEFLAGS})
string(REPLACE ";" ":" prefixes "${WORK}/moved;${PREFIX_PATH};$ENV{CMAKE_PREFIX_PATH}")
set(ENV{CMAKE_PREFIX_PATH} "${prefixes}")
file(REMOVE_RECURSE "${WORK}")

if(ROUTE STREQUAL "install")
  # Installed with Eigen alone, then moved: the package must hold nothing of where it was made.
  run(-S "${ATTN_SOURCE}" -B "${WORK}/attn" ${configure} ${no_lab} ${no_cuda} ${no_mpi})
  run(--install "${WORK}/attn" --prefix "${WORK}/installed")
  file(RENAME "${WORK}/installed" "${WORK}/moved")
else()
  list(APPEND configure "-DATTN_SOURCE=${ATTN_SOURCE}")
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

run(-S "${CMAKE_CURRENT_LIST_DIR}" -B "${WORK}/consumer" ${configure} -DUSE=${USE})
run(--build "${WORK}/consumer" --target run)
