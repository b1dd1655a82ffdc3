"""Runs a program under a time limit, and says what its output proves."""

import os
import re
import signal
import subprocess
import time
from dataclasses import dataclass

PASSED = "passed"
SKIPPED_STATUS = 77
REFUSAL = re.compile(
    r"=+ (Internal Sanitizer Error|Error: .*(not supported|unsupported|to initialize|instrumented))"
)


@dataclass(frozen=True)
class Run:
    status: int | None  # None if it ran out of time
    stdout: str
    stderr: str
    seconds: float

    @property
    def output(self) -> str:
        return self.stdout + self.stderr


def run(command: list[str], limit: float) -> Run:
    start = time.monotonic()
    try:
        # A group of its own, so that the limit also ends the program that a sanitizer starts.
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            start_new_session=True,
        )
    except OSError as error:
        return Run(127, "", str(error), 0)
    try:
        stdout, stderr = process.communicate(timeout=max(limit, 0))
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        return Run(None, *process.communicate(), time.monotonic() - start)
    except KeyboardInterrupt:
        os.killpg(process.pid, signal.SIGKILL)
        raise
    return Run(process.returncode, stdout, stderr, time.monotonic() - start)


def judge(result: Run) -> str:
    return {0: PASSED, None: "TIMED OUT", SKIPPED_STATUS: "SKIPPED", 127: "DID NOT START"}.get(
        result.status, "FAILED"
    )


def test_counts(result: Run) -> str:
    """doctest's own count of its cases, if any passed."""
    counts = re.search(r"\[doctest\] test cases: *(\d+ \| *[1-9]\d* passed.*)", result.stdout)
    return counts[1].replace(" |", ",") if counts else ""


def judge_tests(result: Run) -> str:
    return "RAN NO TEST" if result.status == 0 and not test_counts(result) else judge(result)


def judge_sanitizer(result: Run) -> str:
    """It passes only if the tests did, and the tool itself says that it found nothing."""
    if REFUSAL.search(result.output):
        return "REFUSED TO RUN"
    if result.status is None and re.search(
        r"^=+ +(Invalid|Uninitialized|Barrier|Error)", result.output, re.M
    ):
        return "FAILED, then timed out"
    clean = re.search(r"ERROR SUMMARY: 0 errors|RACECHECK SUMMARY: 0 hazards", result.output)
    return "FAILED" if judge_tests(result) == PASSED and not clean else judge_tests(result)
