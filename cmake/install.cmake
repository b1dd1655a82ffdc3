# Installs one tree of headers and a package that holds nothing of the machine that installed it.

include(CMakePackageConfigHelpers)

set(package_dir "${CMAKE_INSTALL_DATADIR}/cmake/attn")

install(DIRECTORY include/ backends/ TYPE INCLUDE FILES_MATCHING PATTERN "*.hpp")
install(FILES LICENSE TYPE DOC)

# The optional targets have files of their own, which the package reads only where their dependencies are.
install(TARGETS attn attn_native EXPORT attn-targets)
install(TARGETS attn_lab EXPORT attn-lab-targets)
install(TARGETS attn_cuda EXPORT attn-cuda-targets)
install(TARGETS attn_mpi EXPORT attn-mpi-targets)
foreach(export IN ITEMS attn-targets attn-lab-targets attn-cuda-targets attn-mpi-targets)
  install(EXPORT ${export} NAMESPACE attn:: DESTINATION "${package_dir}")
endforeach()

# Before 1.0, a minor version may break its users.
write_basic_package_version_file(attn-config-version.cmake COMPATIBILITY SameMinorVersion ARCH_INDEPENDENT)
install(FILES
  cmake/attn-config.cmake
  cmake/attn-dependencies.cmake
  "${PROJECT_BINARY_DIR}/attn-config-version.cmake"
  DESTINATION "${package_dir}")
