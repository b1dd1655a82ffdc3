# cmake -P expect-refusal.cmake -- <compiler> <arguments>... <source>
#
# Passes if the source fails to compile, and its first error matches the pattern on its "// Error:" line.
# The pattern starts on that error's first line, and may run on into its notes.

math(EXPR last "${CMAKE_ARGC} - 1")
foreach(index RANGE 4 ${last})
  list(APPEND command "${CMAKE_ARGV${index}}")
endforeach()
list(GET command -1 source)

file(READ "${source}" text)
if(NOT text MATCHES "// Error: ([^\n]+)")
  message(FATAL_ERROR "${source} has no '// Error:' line")
endif()
set(expected "${CMAKE_MATCH_1}")

set(ENV{LC_ALL} C)
execute_process(COMMAND ${command}
  RESULT_VARIABLE result OUTPUT_VARIABLE output ERROR_VARIABLE output ECHO_ERROR_VARIABLE)
if(result EQUAL 0)
  message(FATAL_ERROR "It compiled; expected the error '${expected}'")
endif()
string(REGEX MATCH "(: e|\nE)rror[: ](.*)" ignored "\n${output}")
if(NOT CMAKE_MATCH_2 MATCHES "^[^\n]*${expected}")
  message(FATAL_ERROR "The first error is not '${expected}'")
endif()
