cmake_minimum_required(VERSION 3.21...3.31)
project(own-policy LANGUAGES CXX)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
find_package(attn-python CONFIG REQUIRED)

nanobind_add_module(own_policy NOMINSIZE own_policy.cpp)
target_link_libraries(own_policy PRIVATE attn::python)
install(TARGETS own_policy LIBRARY DESTINATION .)
