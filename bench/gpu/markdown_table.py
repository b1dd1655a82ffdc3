"""Markdown tables, a line at a time, so that a run that is cut short leaves its rows."""


def row(*cells: object) -> str:
    return "| " + " | ".join(" ".join(str(cell).split()).replace("|", "/") for cell in cells) + " |"


def header(*names: str) -> str:
    return f"{row(*names)}\n|{'---|' * len(names)}"
