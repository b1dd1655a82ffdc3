# Looks for the libraries as the build does, and writes the names of those it finds to found.txt.
# scripts/get-dependencies.sh reads that file.

cmake_minimum_required(VERSION 3.21...3.31)
project(attn-probe LANGUAGES CXX)

include(../attn-dependencies.cmake)
attn_find_eigen(eigen_problem)
attn_find_lab_libraries(lab_libraries lab_missing)
find_package(CLI11 2.1 CONFIG QUIET)
find_package(doctest 2.4 CONFIG QUIET)
find_package(rapidcheck CONFIG QUIET)
find_package(benchmark CONFIG QUIET)

set(found "")
if(NOT eigen_problem)
  string(APPEND found "eigen\n")
endif()
set(names json pcre2 utf8proc curl xxhash threads cli11 doctest rapidcheck benchmark)
set(targets ${lab_libraries} CLI11::CLI11 doctest::doctest rapidcheck benchmark::benchmark)
foreach(name target IN ZIP_LISTS names targets)
  if(TARGET ${target})
    string(APPEND found "${name}\n")
  endif()
endforeach()
file(WRITE "${PROJECT_BINARY_DIR}/found.txt" "${found}")
