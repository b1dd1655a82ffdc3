"""Runs the GPU tests, the benchmarks and compute-sanitizer, and writes one Markdown report.

It exits with 0 only if every step passed. A missed bar is reported, and fails nothing.
"""

import argparse
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import steps
from markdown_table import header, row

SANITIZERS = ("memcheck", "racecheck", "synccheck", "initcheck")
EXCERPT_LINES = 40


class Report:
    """Rewrites its file after each step, so that a run that is cut short still leaves one."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.machine = describe_machine()
        self.rows = {name: row(name, "NOT RUN", "", "") for name in ("tests", "benchmarks", *SANITIZERS)}
        self.passed: set[str] = set()
        self.sections: list[str] = []
        path.parent.mkdir(parents=True, exist_ok=True)
        self.write()

    def add(self, name: str, verdict: str, result: steps.Run) -> None:
        self.rows[name] = row(name, verdict, f"{result.seconds:.0f}", steps.test_counts(result))
        print(self.rows[name])
        if verdict == steps.PASSED:
            self.passed.add(name)
        else:
            self.sections.append(f"## Output of {name}\n\n{excerpt(result.output)}")
        self.write()

    def write(self) -> None:
        checks = "\n".join([header("Step", "Result", "Seconds", "Test cases"), *self.rows.values()])
        parts = ["# attn on a GPU", self.machine, "## Checks", checks, *self.sections]
        self.path.write_text("\n\n".join(parts) + "\n")


def excerpt(output: str) -> str:
    lines = output.strip().splitlines()
    if len(lines) > 2 * EXCERPT_LINES:
        lines[EXCERPT_LINES:-EXCERPT_LINES] = ["..."]
    return "\n".join(["```text", *lines, "```"])


def describe_machine() -> str:
    def ask(*command: str, line: str = "") -> str:
        result = steps.run(list(command), 20)
        answers = [text for text in result.stdout.splitlines() if line in text]
        return "; ".join(answers) if result.status == 0 else "unknown"

    def ask_gpu(fields: str) -> str:
        return ask("nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader")

    facts = {
        "GPU, memory, power limit": ask_gpu("name,memory.total,power.limit"),
        "Compute capability": ask_gpu("compute_cap"),
        "Driver": ask_gpu("driver_version"),
        "nvcc": ask(os.environ.get("CUDACXX", "nvcc"), "--version", line="release"),
        "compute-sanitizer": ask("compute-sanitizer", "--version", line="Version"),
        "attn": ask("git", "describe", "--always", "--dirty"),
        "Date": time.strftime("%Y-%m-%d"),
    }
    return "\n".join([header("Machine", ""), *(row(*fact) for fact in facts.items())])


def main(programs: Path, path: Path, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    report = Report(path)
    tests = [str(programs / "attn-gpu-tests"), "--no-colors"]

    # A step that hangs must leave time for the later ones.
    result = steps.run(tests, (deadline - time.monotonic()) / 2)
    report.add("tests", steps.judge_tests(result), result)

    benchmark = [sys.executable, "-B", "-u", str(Path(__file__).with_name("benchmark.py")), str(programs)]
    result = steps.run(benchmark, (deadline - time.monotonic()) * 2 / 3)
    speed = f"## Speed\n\n{result.stdout.strip() or 'Not measured.'}"
    if result.status == 0 and result.stderr:
        speed += f"\n\n### Warnings\n\n{excerpt(result.stderr)}"
    report.sections.insert(0, speed)
    report.add("benchmarks", steps.judge(result), result)

    def sanitize(tool: str) -> steps.Run:
        options = ["--tool", tool, "--error-exitcode", "1", "--print-limit", "20"]
        command = ["compute-sanitizer", *options, *tests, "--test-suite-exclude=long"]
        return steps.run(command, deadline - time.monotonic())

    # Nothing is being timed any more, so the four may share the GPU.
    with ThreadPoolExecutor(len(SANITIZERS)) as pool:
        for tool, result in zip(SANITIZERS, pool.map(sanitize, SANITIZERS), strict=True):
            report.add(tool, steps.judge_sanitizer(result), result)

    print(f"\n{path.read_text()}\nThe report is {path}")
    return report.passed == set(report.rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="the folder of attn-gpu-tests and the libraries")
    parser.add_argument("report", type=Path, help="the Markdown file to write")
    parser.add_argument("--seconds", type=float, default=400, help="the time for all steps together")
    arguments = parser.parse_args()
    sys.exit(0 if main(arguments.programs, arguments.report, arguments.seconds) else 1)
