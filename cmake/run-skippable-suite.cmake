# cmake -DPROGRAM=<doctest program> -DSUITE=<name> -P run-skippable-suite.cmake
#
# Runs a suite whose cases print "skipped" when they cannot get a model. ctest's skip pattern outranks the
# exit code, so it matches a line of this script's instead, which only a run without failures reaches.

execute_process(COMMAND "${PROGRAM}" --test-suite=${SUITE} --no-colors
  RESULT_VARIABLE result OUTPUT_VARIABLE output ERROR_VARIABLE output
  ECHO_OUTPUT_VARIABLE ECHO_ERROR_VARIABLE)
if(NOT result EQUAL 0)
  message(FATAL_ERROR "Suite ${SUITE} failed: ${result}")
endif()
if(output MATCHES "\\[doctest\\] test cases: +0 \\|")
  message(FATAL_ERROR "${PROGRAM} has no case in suite ${SUITE}")
endif()

# doctest's summary counts the other suites' cases as skipped, and a case's name may hold the word too.
string(REGEX REPLACE "(\\[doctest\\]|TEST CASE:)[^\n]*" "" output "${output}")
if(output MATCHES "skipped")
  message(STATUS "Nothing failed, but not all could run")
endif()
