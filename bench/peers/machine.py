"""What the report says of the machine."""

import os
import platform
import re
from pathlib import Path


def read(path: str) -> str:
    return Path(path).read_text() if Path(path).exists() else ""


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def instruction_sets() -> list[str]:
    flags = read("/proc/cpuinfo").split()
    return [name for name in ("avx2", "avx512f", "avx512_bf16", "amx_bf16", "asimd", "bf16") if name in flags]


def has_bf16_instructions() -> bool:
    return any("bf16" in name for name in instruction_sets())


def facts() -> dict[str, str]:
    cpu = dict(re.findall(r"^(model name|cpu family|model)\s*: (.*)", read("/proc/cpuinfo"), re.MULTILINE))
    name = cpu.pop("model name", platform.machine())
    huge_pages = re.search(r"\[(\w+)\]", read("/sys/kernel/mm/transparent_hugepage/enabled"))
    return {
        "Processor": ", ".join([name, *map(" ".join, cpu.items()), f"{cores()} CPUs", *instruction_sets()]),
        "System": f"{platform.platform()}, Python {platform.python_version()}",
        "Transparent huge pages": huge_pages[1] if huge_pages else "none",
    }
