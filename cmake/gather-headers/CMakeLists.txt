# Copies Eigen's and doctest's headers into DESTINATION, a prefix in which CMake finds both wherever it is moved.

cmake_minimum_required(VERSION 3.21...3.31)
project(attn-gather-headers LANGUAGES CXX)

include(CMakePackageConfigHelpers)

function(gather package target header)
  find_package(${package} CONFIG REQUIRED)
  get_target_property(folders ${target} INTERFACE_INCLUDE_DIRECTORIES)
  find_path(parent ${header} PATHS ${folders} NO_DEFAULT_PATH NO_CACHE REQUIRED)
  cmake_path(GET header PARENT_PATH folder)
  file(COPY "${parent}/${folder}" DESTINATION "${DESTINATION}/include" FOLLOW_SYMLINK_CHAIN)

  set(stem "${DESTINATION}/share/cmake/${package}/${package}")
  file(CONFIGURE OUTPUT "${stem}Config.cmake" @ONLY CONTENT [[
if(NOT TARGET @target@)
  add_library(@target@ INTERFACE IMPORTED)
  get_filename_component(_include "${CMAKE_CURRENT_LIST_DIR}/../../../include" ABSOLUTE)
  target_include_directories(@target@ INTERFACE "${_include}")
endif()
]])
  write_basic_package_version_file("${stem}ConfigVersion.cmake"
    VERSION ${${package}_VERSION} COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)
endfunction()

gather(Eigen3 Eigen3::Eigen Eigen/Core)
gather(doctest doctest::doctest doctest/doctest.h)
message(NOTICE "attn: take ${DESTINATION} along, to the same place in the other checkout")
