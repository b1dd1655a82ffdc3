"""No bar may count as met on a time that is missing, wrong or of another precision."""

import json
import unittest

from .cases import CASES, EVERY_PEER, GGML, OURS, PYTORCH, Bar, Case, Model
from .report import Report, details, times
from .results import Result, Timing

CASE = Case("case", Model(8), (Bar(PYTORCH, 2), Bar(EVERY_PEER, 1.1)), (PYTORCH, GGML))


def timed(contender: str, *seconds: float) -> Timing:
    return Timing(contender, "form", seconds=list(seconds), error=0)


def verdicts(*timings: Timing, case: Case = CASE, bf16: bool = False, shrunk: bool = False) -> list[str]:
    return [row[-1] for row in Report({}, bf16, shrunk, [Result(case, list(timings))]).bars()]


class Verdicts(unittest.TestCase):
    def test_each_bar_has_its_own_rival(self) -> None:
        self.assertEqual(verdicts(timed(OURS, 1), timed(PYTORCH, 2), timed(GGML, 1.05)), ["met", "MISSED"])
        self.assertEqual(verdicts(timed(OURS, 1), timed(PYTORCH, 1.9), timed(GGML, 3)), ["MISSED", "met"])

    def test_a_rival_is_its_fastest_form_by_the_median(self) -> None:
        result = Result(CASE, [timed(OURS, 1, 2, 9), timed(PYTORCH, 1, 8, 8), timed(PYTORCH, 3, 3, 90)])
        self.assertEqual(result.speedup(PYTORCH), 1.5)

    def test_a_form_is_outclassed_only_by_its_own_library(self) -> None:
        close, slow = Timing(GGML, "close", seconds=[14]), Timing(GGML, "slow", seconds=[16])
        self.assertEqual(
            Result(CASE, [timed(OURS, 1), timed(GGML, 10), close, slow]).outclassed(), {(GGML, "slow")}
        )

    def test_wrong_and_less_precise_forms_do_not_count(self) -> None:
        wrong = Timing(GGML, "wrong", seconds=[0.1], problem="WRONG OUTPUT")
        rough = Timing(GGML, "rough", equal=False, seconds=[0.1])
        found = verdicts(timed(OURS, 1), timed(PYTORCH, 2), wrong, rough)
        self.assertEqual(found, ["met", "met, without ggml"])

    def test_nothing_is_met_without_both_times(self) -> None:
        failed = Timing(OURS, "form", seconds=[1], problem="WRONG OUTPUT")
        self.assertEqual(verdicts(timed(OURS, 1)), ["NOT MEASURED"] * 2)
        self.assertEqual(verdicts(failed, timed(PYTORCH, 9)), ["NOT MEASURED"] * 2)
        self.assertTrue(Result(CASE, [failed]).ours_failed)
        self.assertFalse(Result(CASE, [timed(OURS, 1), Timing(GGML, "form", problem="absent")]).ours_failed)

    def test_bars_hold_only_where_they_were_set(self) -> None:
        timings = (timed(OURS, 1), timed(PYTORCH, 1))
        bf16 = next(case for case in CASES if case.name == "prefill-bf16")
        self.assertEqual(verdicts(*timings, shrunk=True), ["no bar at this size"] * 2)
        self.assertEqual(verdicts(*timings, case=bf16), ["no bar without bf16 instructions"])
        self.assertEqual(verdicts(*timings, case=bf16, bf16=True), ["MISSED"])

    def test_a_miss_is_not_rounded_up_to_its_bar(self) -> None:
        self.assertEqual([times(1.999), times(1.1), times(None)], ["1.99×", "1.10×", "-"])


class Formats(unittest.TestCase):
    result = Result(CASE, [timed(OURS, 0.0125), Timing(GGML, "form", problem="no\x1b[2J `such`\nkernel")])

    def test_a_problem_is_named_and_stays_text(self) -> None:
        self.assertIn("- Not timed: ggml, form. `no [2J such kernel`\n", details(self.result))
        self.assertIn("| 12.5 ms |", details(self.result))

    def test_json_has_the_samples_and_no_nan(self) -> None:
        ours, theirs = json.loads(Report({}, False, results=[self.result]).json())["cases"][0]["timings"]
        self.assertEqual(ours["seconds"], [0.0125])
        self.assertIsNone(theirs["error"])


if __name__ == "__main__":
    unittest.main()
