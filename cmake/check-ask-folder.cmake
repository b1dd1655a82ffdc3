# Runs example-ask_folder as its user would. Takes PROGRAM, MODEL, and WORK, a folder that it may replace.

function(ask expected_status expected_note)
  execute_process(COMMAND "${PROGRAM}" "${MODEL}" "${WORK}/files" "Who has the key?" "${WORK}/store"
    RESULT_VARIABLE status OUTPUT_VARIABLE answer ERROR_VARIABLE note)
  if(NOT status STREQUAL expected_status OR NOT note MATCHES "${expected_note}")
    message(FATAL_ERROR "It ended with ${status} and said '${note}'; expected ${expected_status} and '${expected_note}'")
  endif()
  set(answer "${answer}" PARENT_SCOPE)
endfunction()

file(REMOVE_RECURSE "${WORK}")
file(MAKE_DIRECTORY "${WORK}/files")
ask(1 "holds no text file")

# Four chunks: the opening of the prompt, the short file, and the long one in two.
string(REPEAT "7" 260 long)
file(WRITE "${WORK}/files/key.txt" "Ada has the key.")
file(WRITE "${WORK}/files/long.txt" "${long}")
ask(0 " 4 computed, 0 loaded")
set(first "${answer}")
ask(0 " 0 computed, 4 loaded")
if(NOT answer STREQUAL first OR NOT answer MATCHES "[^ \n]")
  message(FATAL_ERROR "It answered '${first}' and then '${answer}'; expected the same words twice")
endif()

file(WRITE "${WORK}/files/key.txt" "Bob has the key.")
ask(0 " 1 computed, 3 loaded")

file(WRITE "${WORK}/files/more.txt" "${long}")
ask(1 "fits the model's context")
