"""Checks what nvcc makes of kernels.cu or gradient_kernels.cu. Nothing here runs a kernel.

check_kernels.py compile CUBIN NVCC ARGUMENTS...   no warnings; keeps ptxas's report beside the cubin
check_kernels.py spills CUBIN KERNELS              no spills and no stack frame
check_kernels.py loop CUBIN KERNELS CUOBJDUMP      tensor cores, ldmatrix and cp.async in the main loop

KERNELS is how many 16-bit attention kernels there must be. Those for fp32 are shown, and not judged.
"""

import os
import re
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

import sass

KINDS = "AttendKernel|QueryGradientKernel|KeyGradientKernel|TableKernel"
LOOP_OPCODES = ("HMMA", "LDSM", "LDGSTS")


def label(symbol: str) -> str:
    """The parts of a kernel's type that tell it from the others."""
    name = subprocess.check_output(["c++filt", symbol], text=True)
    marks = "EveryThirdKey|PrefixThenCausal|SoftCap|CacheSource|Dropping"
    return " ".join(dict.fromkeys(re.findall(rf"{KINDS}|Tiling<[^<>]*>|{marks}", name))).ljust(90)


def verdict(results: Iterable[tuple[str, str, bool]], expected: str) -> bool:
    """Prints each (symbol, finding, good) of an attention kernel. A missing kernel fails too."""
    kernels = sorted(
        (label(symbol), text, good) for symbol, text, good in results if re.search(KINDS, symbol)
    )
    judged = []
    for name, text, good in kernels:
        if "Tiling<float" in name:
            print("shown ", name, text)
        else:
            print("ok    " if good else "FAILED", name, text)
            judged.append(good)
    if len(judged) < int(expected):
        print(f"Found {len(judged)} attention kernels; expected {expected}")
        return False
    return all(judged)


def compiles_cleanly(cubin: Path, *nvcc: str) -> bool:
    command = [*nvcc, "-cubin", "-Werror=all-warnings", "-Xptxas=-v", "-o", str(cubin)]
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
    cubin.with_suffix(".log").write_text(result.stdout)
    if result.returncode != 0:
        print(result.stdout)
    return result.returncode == 0


def keeps_to_registers(cubin: Path, expected: str) -> bool:
    reports = re.findall(
        r"Function properties for (\S+)\s+"
        r"(\d+) bytes stack frame, (\d+) bytes spill stores, (\d+) bytes spill loads\s+"
        r"ptxas info\s*: Used (\d+) registers",
        cubin.with_suffix(".log").read_text(),
    )
    results = (
        (
            symbol,
            f"{registers} registers; bytes: stack {stack}, spill stores {stores}, spill loads {loads}",
            stack == stores == loads == "0",
        )
        for symbol, stack, stores, loads, registers in reports
    )
    return verdict(results, expected)


def loops_on_tensor_cores(cubin: Path, expected: str, cuobjdump: str) -> bool:
    # cuobjdump looks for nvdisasm on the PATH.
    environment = {**os.environ, "PATH": f"{Path(cuobjdump).parent}{os.pathsep}{os.environ['PATH']}"}
    listing = subprocess.check_output([cuobjdump, "-sass", str(cubin)], text=True, env=environment)
    results = []
    for symbol, code in sass.functions(listing).items():
        loop = sass.loop_around("HMMA", code)
        counts = {opcode: sum(i.opcode == opcode for i in loop) for opcode in LOOP_OPCODES}
        results.append((symbol, f"loop of {len(loop)} instructions, {counts}", all(counts.values())))
    return verdict(results, expected)


def main() -> bool:
    match sys.argv[1:]:
        case ["compile", cubin, *nvcc]:
            return compiles_cleanly(Path(cubin), *nvcc)
        case ["spills", cubin, expected]:
            return keeps_to_registers(Path(cubin), expected)
        case ["loop", cubin, expected, cuobjdump]:
            return loops_on_tensor_cores(Path(cubin), expected, cuobjdump)
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
