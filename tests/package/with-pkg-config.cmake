# Builds and runs a user's program with pkg-config's flags, from the .deb, or without dpkg from the .tar.gz.
#   USE   attn or lab

include("${CMAKE_CURRENT_LIST_DIR}/common.cmake")
make_work_folder()

if(DPKG_DEB)
  unpack("${PACKAGES}" deb)
else()
  unpack("${PACKAGES}" tar.gz)
endif()

set(ENV{PKG_CONFIG_PATH} "${prefix}/share/pkgconfig:$ENV{PKG_CONFIG_PATH}")
set(library_folders "")
foreach(other IN LISTS PREFIX_PATH)
  set(ENV{PKG_CONFIG_PATH} "$ENV{PKG_CONFIG_PATH}:${other}/share/pkgconfig:${other}/lib/pkgconfig")
  list(APPEND library_folders "-Wl,-rpath,${other}/lib")
endforeach()

string(REPLACE "attn-attn" attn module attn-${USE})
read_output(flags "${PKG_CONFIG}" --cflags --libs ${module})
message(STATUS "${module} gives ${flags}")
separate_arguments(flags UNIX_COMMAND "${flags}")
run("${COMPILER}" -std=c++20 -Wall -Wextra -Wpedantic -Wconversion -Werror
    "${CMAKE_CURRENT_LIST_DIR}/use_${USE}.cpp" ${flags} ${library_folders} -o "${work}/consumer")
run("${work}/consumer")
file(REMOVE_RECURSE "${work}")
