# The extension module of the Python package. pyproject.toml, at the root, has pip build it.
cmake_minimum_required(VERSION 3.21...3.31)
project(attn-python VERSION ${SKBUILD_PROJECT_VERSION} LANGUAGES CXX)
get_filename_component(root "${CMAKE_CURRENT_SOURCE_DIR}/../.." ABSOLUTE)
include("${root}/cmake/attn-dependencies.cmake")

option(ATTN_NATIVE "Use this machine's instruction set" ON)
option(ATTN_QUICK_BUILD "Compile without optimisation, for tests" OFF)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)

# What pip got for this build comes before anything that is installed, which may be older.
execute_process(COMMAND "${Python_EXECUTABLE}" -c "import sys; print(*sys.path, sep=';', end='')"
                OUTPUT_VARIABLE package_folders COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED NO_DEFAULT_PATH PATHS ${package_folders})
list(TRANSFORM package_folders APPEND /cmeel.prefix/include)
find_path(ATTN_EIGEN_HEADERS Eigen/Core HINTS ${package_folders} PATH_SUFFIXES eigen3 REQUIRED)
message(STATUS "attn: nanobind from ${nanobind_DIR}, and Eigen from ${ATTN_EIGEN_HEADERS}")

set(isa_flags "")
if(ATTN_NATIVE)
  attn_find_native_flag(isa_flags)
endif()

file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
target_compile_features(_core PRIVATE cxx_std_20)
target_include_directories(_core PRIVATE include "${root}/include" "${root}/backends")
target_include_directories(_core SYSTEM PRIVATE "${ATTN_EIGEN_HEADERS}")
target_compile_definitions(_core PRIVATE ATTN_PYTHON_VERSION="${PROJECT_VERSION}")
target_compile_options(_core PRIVATE ${isa_flags} -O2 -Wall -Wextra -Wconversion -Wshadow -Wpedantic)

# On Linux PyTorch has GCC's OpenMP too, under the same name, so the loader gives both one pool of threads.
# Any other OpenMP would be a second runtime, whose threads spin against PyTorch's; POSIX threads do not.
if(CMAKE_SYSTEM_NAME STREQUAL "Linux" AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  attn_find_openmp(openmp_libraries)
endif()
find_package(Threads REQUIRED)
target_link_libraries(_core PRIVATE ${openmp_libraries} Threads::Threads)

if(ATTN_QUICK_BUILD)
  target_compile_options(_core PRIVATE -O0)
  target_compile_options(nanobind-static PRIVATE -O0)
  set_target_properties(_core nanobind-static PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP bindings)
  list(FILTER sources INCLUDE REGEX "kernels_[a-z]*.cpp$")
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP kernels)
endif()

install(TARGETS _core LIBRARY DESTINATION attn)

# What a module with policies of its own compiles against.
install(DIRECTORY include/ "${root}/include/" "${root}/backends/" DESTINATION attn/include
        PATTERN lab EXCLUDE PATTERN cuda EXCLUDE PATTERN mpi EXCLUDE)
configure_file(attn-python-config.cmake.in attn-python-config.cmake @ONLY)
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/attn-python-config.cmake" DESTINATION attn/cmake)
