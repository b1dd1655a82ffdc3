"""Usage: check_page.py ATTN_LAB

Opens the pages of `attn-lab inspect` in a headless Chromium and uses them. Without one it exits with 77.
"""

import json
import shutil
import struct
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from typing import Any

from chromium import Chromium

MODELS = Path(__file__).resolve().parents[1] / "fixtures" / "models"
BROWSERS = ("chromium", "chromium-browser", "google-chrome")
MARKUP = "</script><script>window.ran=1</script><!--<script> <img src=x onerror='ran=1'> \"&amp;` ${ran=1}"
FAULTS = ("Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded")


def transformers_map() -> tuple[float, ...]:
    """8 x 8 cells of the last head, on 50 tokens."""
    data = (MODELS / "attention" / "tiny.safetensors").read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    return struct.unpack_from(
        "<64f", data, start + json.loads(data[8:start])["smollm2.map"]["data_offsets"][0]
    )


class PageTest(unittest.TestCase):
    program: str
    browser: Chromium

    def setUp(self) -> None:
        self.folder = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.folder)

    def tearDown(self) -> None:
        events = self.browser.events
        self.assertEqual([event for event in events if event["method"] in FAULTS], [])
        requests = [event["params"] for event in events if event["method"] == "Network.requestWillBeSent"]
        self.assertEqual([request["request"]["url"] for request in requests], [self.url])

    def open(self, *flags: str | Path, model: Path = MODELS / "smollm2", address: str = "") -> Any:
        page = self.folder / "page.html"
        command = [self.program, "inspect", "--json", *map(str, ("--model", model, "--html", page, *flags))]
        report = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
        self.url = page.as_uri()
        self.browser.open(self.url + address)
        return report

    def tooltip(self) -> list[str]:
        return self.browser.each("#tooltip:not([hidden]) > *")

    def hover_cell(self, query: int, key: int, cells: int) -> list[str]:
        self.browser.hover("#map", (key + 0.5) / cells, (query + 0.5) / cells)
        return self.tooltip()

    def test_hovering_gives_transformers_weights_and_the_tokens(self) -> None:
        self.open("--context", "50", "--cells", "8", address="#2-5")
        for index, weight in enumerate(transformers_map()):
            query, key = divmod(index, 8)
            shown = self.hover_cell(query, key, 8)[0]
            if key > query:
                self.assertEqual(shown, "Hidden by the mask")
            else:
                # A code is within 2.3%, and two digits within 5%.
                self.assertAlmostEqual(float(shown.strip("≈ %")) / 100, weight, delta=0.075 * weight)
        pieces = self.browser.each("#text .token")
        self.assertTrue("".join(pieces).startswith("The Tide Clock of Harrow Quay\\n\\nNora"))
        self.assertEqual(self.hover_cell(7, 0, 8)[1:], ["Queries 44–49", pieces[7], "Keys 0–6", pieces[0]])
        self.assertEqual(self.browser.each("#query-axis .token"), pieces)
        self.assertEqual(self.browser.each("#key-axis .token"), pieces)

    def test_each_control_changes_what_is_shown(self) -> None:
        report = self.open("--context", "50", "--layers", "0,2")
        browser = self.browser

        def check_shows(layer: int, head: int) -> None:
            row = next(row for row in report["rows"] if (row["layer"], row["head"]) == (layer, head))
            self.assertEqual(browser.each("#head-title"), [f"Layer {layer}, head {head}"])
            self.assertEqual(browser.each("#figures dd")[0], f"{row['entropy']:.2f}")
            self.assertEqual(browser.value("location.hash"), f"#{layer}-{head}")
            browser.hover(".bucket:nth-child(4)")
            self.assertEqual(self.tooltip(), [f"{row['distance_mass'][3]:.1%}", "4–7 tokens back"])

        check_shows(0, 0)
        browser.click("#overview button:nth-of-type(9)")
        check_shows(2, 2)
        for arrow in ("ArrowRight", "ArrowUp", "ArrowUp"):
            browser.press(arrow)
        check_shows(0, 3)
        browser.click("#thumbnails button:nth-child(2)")
        check_shows(0, 1)
        browser.click("#layers tbody tr:nth-child(2)")
        check_shows(2, 1)

        for menu, option, selector, member in (
            ("#measure", "first_token", "#overview button", "style.background"),
            ("#scale", "linear", "#map", "toDataURL()"),
            ("#profile-kind", "distance_weight", ".bucket i", "style.height"),
        ):
            before = browser.each(selector, member)
            browser.select(menu, option)
            self.assertNotEqual(browser.each(selector, member), before, menu)
        browser.hover("#overview button")
        self.assertEqual(self.tooltip()[0], f"{report['rows'][0]['first_token']:.1%}")
        browser.click("#map", 0.1, 10.5 / 50)
        self.assertEqual(len(browser.each("#text .unseen")), 39)

        keys = [f"{over}sparsity_{least}" for over in ("", "allowed_") for least in report["thresholds"]]
        expected = [f"{report['layers'][1][key]:.1%}" for key in keys]
        self.assertEqual(browser.each("#layers tbody tr:nth-child(2) td")[:6], expected)

    def test_tokens_and_names_stay_text(self) -> None:
        # The slash of the end tag is one between folders.
        model = shutil.copytree(MODELS / "smollm2", self.folder / MARKUP)
        text = model / "\x1b\n.txt"
        text.write_text(MARKUP + "\x00\x1b\t\u202e\u2028é日😀")
        controls = "\\u{00}\\u{1B}\\t"
        self.open("--text", text, "--cells", "1", model=model)
        self.assertEqual(self.browser.each("#text"), [MARKUP + controls + "\\u{202E}\\u{2028}é日😀"])
        self.assertEqual(self.hover_cell(0, 0, 1)[2], self.browser.each("#text")[0])
        self.assertEqual(self.browser.each("#model, title"), [f"Attention in {model}"] * 2)
        self.assertIn(f"{model}/\\u{{1B}}\\n.txt", self.browser.each("#summary")[0])
        self.assertEqual(self.browser.each("script, img", "tagName"), ["SCRIPT", "SCRIPT"])
        self.assertIsNone(self.browser.value("window.ran"))

        # This tokenizer cuts every character beyond ASCII into bytes.
        self.open("--text", text, model=model)
        pieces = "".join(f"\\x{byte:02X}" for byte in "\u202e\u2028é日😀".encode())
        self.assertEqual(self.browser.each("#text"), [MARKUP + controls + pieces])

    def test_a_window_hides_the_far_keys(self) -> None:
        model = shutil.copytree(MODELS / "mistral", self.folder / "mistral")
        shutil.copy(MODELS / "smollm2" / "tokenizer.json", model)
        self.open("--context", "20", model=model)
        self.assertEqual(self.hover_cell(12, 3, 20)[0], "Hidden by the mask")
        self.assertIn("%", self.hover_cell(12, 4, 20)[0])
        pixels = self.browser.each("#map", "getContext('2d').getImageData(0, 12, 20, 1).data.join()")[0]
        row = [tuple(pixels.split(",")[at : at + 4]) for at in range(0, 80, 4)]
        self.assertEqual([key for key, colour in enumerate(row) if colour != row[19]], list(range(4, 13)))
        self.browser.hover(".bucket:last-child")
        self.assertEqual(self.tooltip(), ["0.0%", "16–19 tokens back"])


def main() -> int:
    browser = next(filter(None, map(shutil.which, BROWSERS)), None)
    if browser is None:
        print(f"Skipped: this check needs one of {', '.join(BROWSERS)}")
        return 77
    PageTest.program = sys.argv[1]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        PageTest.browser = Chromium(browser, Path(profile))
        try:
            return 0 if unittest.main(argv=sys.argv[:1], exit=False).result.wasSuccessful() else 1
        finally:
            PageTest.browser.close()


if __name__ == "__main__":
    sys.exit(main())
