"""Nothing may count as passed that did not run to a clean end. Shell commands stand in for the tools."""

import unittest

import steps

TESTS = "[doctest] test cases: 5 | 5 passed | 0 failed | 2 skipped\n"
NO_TESTS = "[doctest] test cases: 0 | 0 passed | 0 failed | 7 skipped\n"
CLEAN = "========= ERROR SUMMARY: 0 errors\n"
FINDING = "========= Invalid __global__ read of size 16 bytes\n"


def verdict(output: str, then: str = "exit 0", limit: float = 60) -> str:
    return steps.judge_sanitizer(steps.run(["sh", "-c", f'printf %s "$0"; {then}', output], limit))


class SanitizerVerdicts(unittest.TestCase):
    def test_passing_tests_and_a_clean_summary_pass(self) -> None:
        self.assertEqual(verdict(TESTS + CLEAN), "passed")
        self.assertEqual(verdict(TESTS + "========= RACECHECK SUMMARY: 0 hazards displayed"), "passed")

    def test_a_finding_fails_whatever_the_status(self) -> None:
        self.assertEqual(verdict(FINDING + TESTS + "========= ERROR SUMMARY: 10 errors", "exit 1"), "FAILED")
        self.assertEqual(verdict(TESTS + "========= RACECHECK SUMMARY: 10 hazards displayed"), "FAILED")

    def test_a_crash_fails_despite_a_clean_summary(self) -> None:
        self.assertEqual(verdict(TESTS + CLEAN, "kill -KILL $$"), "FAILED")

    def test_running_nothing_is_no_pass(self) -> None:
        self.assertEqual(verdict(NO_TESTS + CLEAN), "RAN NO TEST")
        self.assertEqual(verdict(CLEAN, "exit 77"), "SKIPPED")
        self.assertEqual(steps.judge_sanitizer(steps.run(["./no-such-tool"], 60)), "DID NOT START")

    def test_a_refused_device_is_no_pass(self) -> None:
        self.assertEqual(verdict("========= Error: Device not supported\n" + TESTS + CLEAN), "REFUSED TO RUN")

    def test_the_limit_ends_children_too_and_keeps_the_output(self) -> None:
        result = steps.run(["sh", "-c", "sleep 100 & wait"], 0.2)
        self.assertEqual(steps.judge_sanitizer(result), "TIMED OUT")
        self.assertLess(result.seconds, 50)
        self.assertEqual(verdict(FINDING, "sleep 100", limit=1), "FAILED, then timed out")


if __name__ == "__main__":
    unittest.main()
