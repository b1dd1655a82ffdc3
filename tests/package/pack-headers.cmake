# Makes the packages that the other tests unpack. It has Eigen alone, so they hold no attn-lab, which takes
# minutes to compile, and they must hold nothing of the machine that made them.

include("${CMAKE_CURRENT_LIST_DIR}/common.cmake")

file(REMOVE_RECURSE "${PACKAGES}")
run(${configure} -S "${ATTN_SOURCE}" -B "${PACKAGES}/build" ${no_lab} ${no_cuda} ${no_mpi}
    -DATTN_PACKAGE=ON -DATTN_BUILD_EXAMPLES=OFF -DCMAKE_DISABLE_FIND_PACKAGE_OpenMP=ON)
run("${CMAKE_CPACK_COMMAND}" --config "${PACKAGES}/build/CPackConfig.cmake" -B "${PACKAGES}")
file(REMOVE_RECURSE "${PACKAGES}/build" "${PACKAGES}/_CPack_Packages")
