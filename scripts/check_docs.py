"""Checks that the manual's links and anchors resolve, that each page can be reached from the README's
table, and that the catalogue has each header that cites a paper.

Usage: python scripts/check_docs.py
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
README = ROOT / "README.md"
PAGES = [README, *sorted(ROOT.glob("docs/*.md"))]


def prose(page: Path) -> str:
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL | re.MULTILINE)


def anchors(page: Path) -> set[str]:
    """As GitHub makes them of the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links(page: Path) -> Iterator[tuple[str, Path, str]]:
    """Each relative link as it is written, with its file and its anchor."""
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        name, _, anchor = link.partition("#")
        yield link, (page.parent / name).resolve() if name else page, anchor


def linked_from(page: Path) -> set[Path]:
    return {target for _, target, _ in links(page)}


def faults() -> Iterator[str]:
    for page in PAGES:
        for link, target, anchor in links(page):
            if not target.exists() or (anchor and anchor not in anchors(target)):
                yield f"{page.relative_to(ROOT)}: the link to {link} leads nowhere"
    for page in sorted(set(PAGES) - linked_from(README) - {README}):
        yield f"{page.relative_to(ROOT)}: README.md has no link to it"
    catalogued = linked_from(ROOT / "docs/catalogue.md")
    for header in sorted(set(ROOT.glob("include/attn/*/*.hpp")) - catalogued):
        if header.parent.name != "lab" and "/// Paper:" in header.read_text(encoding="utf-8"):
            yield f"{header.relative_to(ROOT)}: docs/catalogue.md has no row for it"


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or 0)
