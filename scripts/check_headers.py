"""Usage: check_headers.py WORK_FOLDER JOBS COMPILER FLAGS...

Compiles each header as a translation unit of its own, and names those that fail.

A header starts from the precompiled form of the largest hub that it includes anyway. That saves most of
the time, and gives it nothing that it lacks.
"""

import functools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from check_includes import includes, library_headers

HEADERS = library_headers()

# The largest first.
HUBS = [
    "attn/lab/decoder.hpp",
    "attn/lab/json.hpp",
    "attn/cache/kv_cache.hpp",
    "attn/core/call.hpp",
    "attn/core/lend.hpp",
    "attn/core/view.hpp",
    "attn/core/error.hpp",
]

# The emulator has its own, and the real one is for nvcc alone.
EMULATED = "attn/cuda/simt.hpp"


@functools.cache
def reached_from(header: str) -> frozenset[str]:
    direct = [name for _, _, name in includes(HEADERS[header]) if name in HEADERS]
    return frozenset(direct).union(*map(reached_from, direct))


def complaints(compiler: list[str], work: Path, header: str) -> str:
    unit = work / header.replace("/", "-")
    unit.write_text(f"#include <{header}>\n")
    if header in HUBS:
        options = ["-x", "c++-header", "-c", "-o", f"{unit}.gch"]
    else:
        hubs = [work / hub.replace("/", "-") for hub in HUBS if hub in reached_from(header)]
        options = ["-x", "c++", "-fsyntax-only", *(f"-include{hub}" for hub in hubs[:1])]
    result = subprocess.run([*compiler, *options, unit], capture_output=True, text=True, check=False)
    return f"attn: {header} does not compile alone:\n{result.stderr}" if result.returncode != 0 else ""


def main(work: Path, jobs: int, compiler: list[str]) -> bool:
    others = sorted(set(HEADERS) - {*HUBS, EMULATED})
    failures = 0
    with ThreadPoolExecutor(jobs) as pool:
        for batch in (HUBS, others):
            for text in pool.map(functools.partial(complaints, compiler, work), batch):
                print(text, end="", flush=True)
                failures += bool(text)
    print(f"attn: {len(HUBS) + len(others) - failures} headers compile alone, and {failures} do not")
    return failures == 0


if __name__ == "__main__":
    sys.exit(0 if main(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3:]) else 1)
