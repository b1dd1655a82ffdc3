# What the scripts of this folder share. tests.cmake passes:
#   ATTN_SOURCE, ATTN_BUILD   attn's own folders
#   PACKAGES                  where pack-headers.cmake leaves its packages
#   GENERATOR, COMPILER, CUDA_COMPILER, CUDA_HOST_COMPILER, PKG_CONFIG, DPKG_DEB, PREFIX_PATH

cmake_policy(VERSION 3.21...3.31)

function(run)
  execute_process(COMMAND ${ARGN} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

function(read_output variable)
  execute_process(COMMAND ${ARGN} OUTPUT_VARIABLE output OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(${variable} "${output}" PARENT_SCOPE)
endfunction()

# Outside the checkout, and with a space in its name. A script that passes removes it.
function(make_work_folder)
  set(temporary /tmp)
  if(NOT "$ENV{TMPDIR}" STREQUAL "")
    set(temporary "$ENV{TMPDIR}")
  endif()
  read_output(work mktemp -d "${temporary}/attn user.XXXXXX")
  message(STATUS "Working in ${work}")
  set(work "${work}" PARENT_SCOPE)
endfunction()

# Unpacks the one package of this kind, tar.gz or deb, in the folder `packages`. Sets `prefix` to its tree.
function(unpack packages kind)
  file(GLOB package "${packages}/*.${kind}")
  list(LENGTH package count)
  if(NOT count EQUAL 1)
    message(FATAL_ERROR "${packages} holds ${count} .${kind} files; expected one")
  endif()
  if(kind STREQUAL "deb")
    run("${DPKG_DEB}" --extract "${package}" "${work}/${kind}")
  else()
    file(ARCHIVE_EXTRACT INPUT "${package}" DESTINATION "${work}/${kind}")
  endif()
  file(GLOB prefix "${work}/${kind}/*")
  set(prefix "${prefix}" PARENT_SCOPE)
endfunction()

set(configure "${CMAKE_COMMAND}" -G "${GENERATOR}" "-DCMAKE_CXX_COMPILER=${COMPILER}" --no-warn-unused-cli)
set(no_cuda -DCMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit=ON)
set(no_mpi -DCMAKE_DISABLE_FIND_PACKAGE_MPI=ON)
set(no_lab "")
foreach(package IN ITEMS nlohmann_json CURL CLI11 doctest benchmark)
  list(APPEND no_lab -DCMAKE_DISABLE_FIND_PACKAGE_${package}=ON)
endforeach()

unset(ENV{CMAKE_BUILD_TYPE})
unset(ENV{MAKEFLAGS})
string(REPLACE ";" ":" prefixes "${PREFIX_PATH};$ENV{CMAKE_PREFIX_PATH}")
set(ENV{CMAKE_PREFIX_PATH} "${prefixes}")
