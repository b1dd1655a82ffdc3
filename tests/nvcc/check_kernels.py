"""Checks what nvcc makes of kernels.cu. Nothing here runs a kernel.

check_kernels.py compile CUBIN NVCC ARGUMENTS...   no warnings; keeps ptxas's report beside the cubin
check_kernels.py spills CUBIN                      no spills and no stack frame
check_kernels.py loop CUBIN CUOBJDUMP              tensor cores, ldmatrix and cp.async in the main loop
"""

import os
import re
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

import sass

EXPECTED_KERNELS = 4 * 2 * 2  # calls in kernels.cu, head sizes, prefill and decode
LOOP_OPCODES = ("HMMA", "LDSM", "LDGSTS")


def label(symbol: str) -> str:
    """The parts of a kernel's type that tell it from the others."""
    name = subprocess.check_output(["c++filt", symbol], text=True)
    parts = re.findall(r"Tiling<[^>]*>|EveryThirdKey|PrefixThenCausal|SoftCap|CacheSource", name)
    return " ".join(dict.fromkeys(parts)).ljust(76)


def verdict(results: Iterable[tuple[str, str, bool]]) -> bool:
    """Prints each (symbol, finding, good) of an attention kernel. A missing kernel fails too."""
    kernels = sorted(
        (label(symbol), text, good) for symbol, text, good in results if "AttendKernel" in symbol
    )
    for name, text, good in kernels:
        print("ok    " if good else "FAILED", name, text)
    if len(kernels) < EXPECTED_KERNELS:
        print(f"Found {len(kernels)} attention kernels; expected {EXPECTED_KERNELS}")
        return False
    return all(good for _, _, good in kernels)


def compiles_cleanly(cubin: Path, *nvcc: str) -> bool:
    command = [*nvcc, "-cubin", "-Werror=all-warnings", "-Xptxas=-v", "-o", str(cubin)]
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
    cubin.with_suffix(".log").write_text(result.stdout)
    if result.returncode != 0:
        print(result.stdout)
    return result.returncode == 0


def keeps_to_registers(cubin: Path) -> bool:
    reports = re.findall(
        r"Function properties for (\S+)\s+"
        r"(\d+) bytes stack frame, (\d+) bytes spill stores, (\d+) bytes spill loads\s+"
        r"ptxas info\s*: Used (\d+) registers",
        cubin.with_suffix(".log").read_text(),
    )
    return verdict(
        (
            symbol,
            f"{registers} registers; bytes: stack {stack}, spill stores {stores}, spill loads {loads}",
            stack == stores == loads == "0",
        )
        for symbol, stack, stores, loads, registers in reports
    )


def loops_on_tensor_cores(cubin: Path, cuobjdump: str) -> bool:
    # cuobjdump looks for nvdisasm on the PATH.
    environment = {**os.environ, "PATH": f"{Path(cuobjdump).parent}{os.pathsep}{os.environ['PATH']}"}
    listing = subprocess.check_output([cuobjdump, "-sass", str(cubin)], text=True, env=environment)
    results = []
    for symbol, code in sass.functions(listing).items():
        loop = sass.loop_around("HMMA", code)
        counts = {opcode: sum(i.opcode == opcode for i in loop) for opcode in LOOP_OPCODES}
        results.append((symbol, f"loop of {len(loop)} instructions, {counts}", all(counts.values())))
    return verdict(results)


def main() -> bool:
    match sys.argv[1:]:
        case ["compile", cubin, *nvcc]:
            return compiles_cleanly(Path(cubin), *nvcc)
        case ["spills", cubin]:
            return keeps_to_registers(Path(cubin))
        case ["loop", cubin, cuobjdump]:
            return loops_on_tensor_cores(Path(cubin), cuobjdump)
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
