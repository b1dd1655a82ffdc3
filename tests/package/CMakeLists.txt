# A user's project. It takes attn through FetchContent if ATTN_SOURCE is set, and else through find_package.

cmake_minimum_required(VERSION 3.21...3.31)
project(consumer LANGUAGES CXX)

if(ATTN_SOURCE)
  include(FetchContent)
  FetchContent_Declare(attn SOURCE_DIR "${ATTN_SOURCE}")
  FetchContent_MakeAvailable(attn)
  if(ATTN_BUILD_TESTS OR ATTN_BUILD_EXAMPLES OR ATTN_BUILD_BENCHMARKS OR ATTN_BUILD_LAB OR CMAKE_BUILD_TYPE)
    message(FATAL_ERROR "As a subproject, attn must neither build its programs nor choose the build type")
  endif()
else()
  find_package(attn 0.1 REQUIRED)
endif()

get_target_property(options attn::attn INTERFACE_COMPILE_OPTIONS)
if(options)
  message(FATAL_ERROR "attn::attn exports the flags ${options}; expected none")
endif()

if(EXPECT_LAB)
  add_executable(consumer use_lab.cpp)
  target_link_libraries(consumer PRIVATE attn::lab)
elseif(TARGET attn::lab)
  message(FATAL_ERROR "attn::lab exists without its dependencies")
else()
  add_executable(consumer use_attn.cpp)
  target_link_libraries(consumer PRIVATE attn::attn attn::native)
endif()

add_custom_target(run COMMAND consumer)
