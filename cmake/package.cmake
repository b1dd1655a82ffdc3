# What CPack makes of the installed tree: a .tar.gz, and a .deb where there is dpkg.

# Sets `packages` to Debian's names for these entries of scripts/packages.txt.
function(attn_debian_names packages)
  list(JOIN ARGN "|" names)
  file(STRINGS "${PROJECT_SOURCE_DIR}/scripts/packages.txt" rows REGEX "^(${names}) ")
  list(TRANSFORM rows REPLACE "^[^ ]+ +([^ ]+).*" "\\1")
  string(REGEX REPLACE "[;,]" ", " rows "${rows}")
  set(${packages} "${rows}" PARENT_SCOPE)
endfunction()

set(CPACK_PACKAGE_CONTACT "the attn authors" CACHE STRING "The maintainer of the .deb, as Name <address>")
set(CPACK_PACKAGE_VENDOR "the attn authors")
set(CPACK_PACKAGE_DESCRIPTION "A header-only C++20 library for attention research, with its CMake and\npkg-config files.")
set(CPACK_RESOURCE_FILE_LICENSE "${PROJECT_SOURCE_DIR}/LICENSE")
set(CPACK_PACKAGE_CHECKSUM SHA256)
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
attn_debian_names(CPACK_DEBIAN_PACKAGE_DEPENDS eigen)
attn_debian_names(CPACK_DEBIAN_PACKAGE_RECOMMENDS json pcre2 utf8proc curl xxhash)

if(TARGET attn-lab)
  string(APPEND CPACK_PACKAGE_DESCRIPTION " The program attn-lab runs experiments on pretrained models.")
  set(CPACK_SYSTEM_NAME ${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR})
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
else()
  set(CPACK_SYSTEM_NAME headers)
  set(CPACK_DEBIAN_PACKAGE_ARCHITECTURE all)
endif()

set(CPACK_GENERATOR TGZ)
find_program(ATTN_DPKG dpkg)
if(ATTN_DPKG)
  list(APPEND CPACK_GENERATOR DEB)
endif()

# A source package would sweep up the build folder; `git archive` makes one.
set(CPACK_SOURCE_GENERATOR "")
include(CPack)
