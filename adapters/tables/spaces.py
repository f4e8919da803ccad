"""Tables with spaces between their columns, as numpy and many instruments write. DuckDB reads none."""

import re
from collections import Counter
from pathlib import Path

from .numbers import looks_numeric
from .text import Text, open_text
from .units import split

_LINES = 200
_SPACED = re.compile(r"[^\t;|,]+|(-?\d+,\d+ +)+-?\d+,\d+")  # no other separator, or only decimal commas


def spaced_width(head: str) -> int | None:
    """How many columns there are, if only spaces part them."""
    lines = [line for line in map(str.strip, head.splitlines()[:_LINES]) if line and line[0] != "#"]
    rows = [_cells(line) for line in lines if _SPACED.fullmatch(line)]
    if 2 * sum(split(line) is not None for line in lines) >= len(lines):
        return None  # a number and its unit
    widths = Counter(len(row) for row in rows if any(map(looks_numeric, row)))
    if 2 * widths.total() < len(lines) or not widths or (width := widths.most_common(1)[0][0]) == 1:
        return None
    # `100 200` is two numbers, unless a header, a shorter number or `4 002` shows that it is one.
    if all(map(looks_numeric, lines[1:-1] or lines[-1:])) and (
        any(len(row) != width for row in rows[:-1])
        or any(re.search(r" 0\d\d", line) for line in lines)
        or not any(all(map(looks_numeric, row)) for row in rows)
    ):
        return None
    return width


def with_tabs(text: Text, width: int, copy: Path) -> Path:
    """A line with another number of cells stays one cell of text, since nothing says which are missing.

    The exception is a header that leaves out the column of row names.
    """
    with open_text(text.path, "utf-8") as lines, copy.open("w", encoding="utf-8") as tabbed:
        for number, line in enumerate(lines):
            cells = _cells(line.removeprefix("#"))
            fits = len(cells) == width or (
                len(cells) == width - 1 and not (number or any(map(looks_numeric, cells)))
            )
            tabbed.write(("\t" if fits else ", ").join(cells) + "\n")
    return copy


def _cells(line: str) -> list[str]:
    return re.findall(r'"[^"\t\n]*"|[^ \t\n]+', line)  # a space that does not break groups thousands
