cmake_minimum_required(VERSION 3.21...3.31)
if(CMAKE_CURRENT_SOURCE_DIR STREQUAL CMAKE_CURRENT_BINARY_DIR)
  message(FATAL_ERROR "A build in the source folder would overwrite attn's Makefile. "
                      "Remove CMakeCache.txt and CMakeFiles, then run `cmake -B build`.")
endif()
project(attn VERSION 0.1.0 DESCRIPTION "Composable fused attention" LANGUAGES CXX)

include(GNUInstallDirs)
include(cmake/attn-dependencies.cmake)

attn_find_eigen(eigen_problem)
if(eigen_problem)
  message(FATAL_ERROR "${eigen_problem}")
endif()
attn_find_openmp(openmp_libraries)
attn_find_native_flag(native_flag)
attn_find_lab_libraries(lab_libraries lab_missing)

# What depends on the machine is BUILD_INTERFACE: the installed package looks again where it is used.
add_library(attn INTERFACE)
add_library(attn::attn ALIAS attn)
target_compile_features(attn INTERFACE cxx_std_20)
target_include_directories(attn INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/backends>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(attn INTERFACE Eigen3::Eigen "$<BUILD_INTERFACE:${openmp_libraries}>")

add_library(attn_native INTERFACE)
add_library(attn::native ALIAS attn_native)
set_target_properties(attn_native PROPERTIES EXPORT_NAME native)
target_compile_options(attn_native INTERFACE "$<BUILD_INTERFACE:${native_flag}>")

add_library(attn_lab INTERFACE)
set_target_properties(attn_lab PROPERTIES EXPORT_NAME lab)
target_link_libraries(attn_lab INTERFACE attn)
if(lab_missing)
  message(STATUS "attn: no attn::lab, for want of ${lab_missing}")
else()
  add_library(attn::lab ALIAS attn_lab)
  target_link_libraries(attn_lab INTERFACE "$<BUILD_INTERFACE:${lab_libraries}>")
endif()

option(ATTN_INSTALL "Install attn's headers and CMake package" ${PROJECT_IS_TOP_LEVEL})
if(ATTN_INSTALL)
  include(cmake/install.cmake)
endif()

include(cmake/programs.cmake)
if(ATTN_BUILD_TESTS)
  enable_testing()
endif()
add_subdirectory(examples)
if(ATTN_BUILD_TESTS)
  add_subdirectory(tests)
endif()
if(ATTN_BUILD_BENCHMARKS)
  add_subdirectory(bench)
endif()
