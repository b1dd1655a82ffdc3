# cmake -DNVCC=<path> -DCUOBJDUMP=<path> -DCUTLASS=<include folder> -DATTN_SOURCE=<folder> -DARCH=sm_80
#       -DWORK=<folder> [-DHOST_COMPILER=<path>] -P compare-machine-code.cmake
#
# Compiles probe.cu with attn's wrappers and with CUTLASS's, and fails unless the instructions are the same.
cmake_minimum_required(VERSION 3.21)

# cuobjdump looks for nvdisasm on the path.
cmake_path(GET CUOBJDUMP PARENT_PATH tools)
set(ENV{PATH} "${tools}:$ENV{PATH}")
file(MAKE_DIRECTORY "${WORK}")
if(HOST_COMPILER)
  set(host_flags -ccbin "${HOST_COMPILER}")
endif()

function(disassemble name)
  execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND "${NVCC}" ${host_flags} ${ARGN}
    -std=c++20 --expt-relaxed-constexpr -arch=${ARCH} -cubin
    -I "${ATTN_SOURCE}/include" -I "${ATTN_SOURCE}/backends" -isystem "${CUTLASS}"
    "${CMAKE_CURRENT_LIST_DIR}/probe.cu" -o "${WORK}/${name}.cubin")
  execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND "${CUOBJDUMP}" -sass "${WORK}/${name}.cubin"
    OUTPUT_VARIABLE listing)
  file(WRITE "${WORK}/${name}.sass" "${listing}")
  set(${name} "${listing}" PARENT_SCOPE)
endfunction()

disassemble(attn)
disassemble(cutlass -DUSE_CUTLASS -ftz=true)

if(NOT attn STREQUAL cutlass)
  message(FATAL_ERROR "The machine code differs: diff ${WORK}/attn.sass ${WORK}/cutlass.sass")
endif()

# Two listings without these would be equal and prove nothing.
foreach(instruction IN ITEMS "HMMA.16816.F32 " "HMMA.16816.F32.BF16 " "LDSM.16.M88.4 " "LDSM.16.MT88.4 "
        "LDGSTS[^ ]*128" "LDGDEPBAR" "DEPBAR.LE SB0, 0x1" "DEPBAR.LE SB0, 0x2" "F2FP.BF16"
        "F2FP(.F16.F32)?.PACK_AB" "MUFU.EX2")
  if(NOT attn MATCHES "${instruction}")
    message(FATAL_ERROR "${WORK}/attn.sass lacks ${instruction}")
  endif()
endforeach()
