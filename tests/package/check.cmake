# Builds and runs the project in this folder against attn, from nothing. tests/CMakeLists.txt passes:
#   ROUTE        install or fetch
#   EXPECT_LAB   ON, or OFF to hide what attn::lab needs
#   ATTN_SOURCE, WORK, GENERATOR, COMPILER, PREFIX_PATH

function(run)
  execute_process(COMMAND "${CMAKE_COMMAND}" ${ARGN} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

set(configure -G "${GENERATOR}" "-DCMAKE_CXX_COMPILER=${COMPILER}" --no-warn-unused-cli)
set(only_eigen "")
foreach(package IN ITEMS nlohmann_json CURL CLI11 doctest benchmark)
  list(APPEND only_eigen -DCMAKE_DISABLE_FIND_PACKAGE_${package}=ON)
endforeach()
unset(ENV{CMAKE_BUILD_TYPE})
unset(ENV{MAKEFLAGS})
string(REPLACE ";" ":" prefixes "${WORK}/moved;${PREFIX_PATH};$ENV{CMAKE_PREFIX_PATH}")
set(ENV{CMAKE_PREFIX_PATH} "${prefixes}")
file(REMOVE_RECURSE "${WORK}")

if(ROUTE STREQUAL "install")
  # Installed with Eigen alone, then moved: the package must hold nothing of where it was made.
  run(-S "${ATTN_SOURCE}" -B "${WORK}/attn" ${configure} ${only_eigen})
  run(--install "${WORK}/attn" --prefix "${WORK}/installed")
  file(RENAME "${WORK}/installed" "${WORK}/moved")
else()
  list(APPEND configure "-DATTN_SOURCE=${ATTN_SOURCE}")
endif()
if(NOT EXPECT_LAB)
  list(APPEND configure ${only_eigen})
endif()

run(-S "${CMAKE_CURRENT_LIST_DIR}" -B "${WORK}/consumer" ${configure} -DEXPECT_LAB=${EXPECT_LAB})
run(--build "${WORK}/consumer" --target run)
