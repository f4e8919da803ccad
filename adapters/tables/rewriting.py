"""Rewrites the files that DuckDB cannot read: those with spaces between columns, or a second header."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice, pairwise
from pathlib import Path

from stream_engine.engine.batch import Remarks

from .. import names
from .layout import Layout, Row, Text, cells_of, column_names, is_value, is_wordy, open_text
from .numbers import looks_numeric, split

_LINES = 200
_SPACED = re.compile(r"[^\t;|,]+|(-?\d+,\d+ +)+-?\d+,\d+")  # no other separator, or only decimal commas

_DIGIT_FIRST = re.compile(r'"?\d')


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


def may_have_sections(text: Text, layout: Layout) -> bool:
    """Whether a row of words is neither the header nor above it."""
    known = [_folded(row) for row in (*layout.above, layout.header)]
    rows = (cells_of(line, layout.separator) for line in text.wordy)
    return layout.has_header and any(is_wordy(row) and _folded(row) not in known for row in rows)


def as_one_table(text: Text, layout: Layout, copy: Path, remarks: Remarks) -> Layout:
    """Write the first table to `copy`, with each cell below its own name. Later headers may add columns."""
    columns, header = list(layout.names), layout.header
    places: list[int] | None = list(range(len(columns)))  # None in another table
    moved = False
    with open_text(text.path, "utf-8") as lines, copy.open("w", encoding="utf-8") as out:
        out.writelines(islice(lines, layout.skip))
        writer = csv.writer(out, delimiter=layout.separator, lineterminator="\n")
        for line, new, apart in _headers(lines, layout):
            if new and _is_same_table(new, header, apart=apart or places is None):
                titles = column_names(
                    [""] * (len(layout.names) - len(header)) * (not layout.names[0]) + new, 0
                )
                titles = layout.names if _folded(new) == _folded(header) else titles
                columns += [title for title in titles if names.find(title, columns) is None]
                places = [columns.index(names.find(title, columns) or title) for title in titles]
                moved = places != list(range(len(places))) or len(columns) > len(places)
            elif new:
                places, other = None, line.strip()
            elif places is None:
                if line.strip(f"{layout.separator} \n"):
                    remarks.fault("row skipped: it is in a second table, with other columns", other)
            elif not moved:
                out.write(line)
            elif any((row := cells_of(line, layout.separator))[len(places) :]):
                remarks.fault("row skipped: more cells than the table has columns", line.strip())
            else:
                cells = dict(zip(places, row, strict=False))
                writer.writerow(cells.get(place, "") for place in range(len(columns)))
    return layout._replace(names=columns)


def _headers(lines: Iterator[str], layout: Layout) -> Iterator[tuple[str, Row | None, bool]]:
    """Each line; its cells, if it is a header and not a bad row; and whether a gap is above it."""
    started = apart = False
    opening = ""  # the table's first cell
    for line, following in pairwise(chain(lines, [""])):
        row = None if _DIGIT_FIRST.match(line) else cells_of(line, layout.separator)
        if row and started and is_wordy(row):
            below = cells_of(following, layout.separator)
            if _is_header(row, below, layout, opening, apart=apart):
                yield line, row[: len(_folded(row))], apart
                started = False  # a row of units may follow
                continue
        yield line, None, apart
        apart = row is not None and sum(map(bool, row)) < 2
        started = started or row is None or any(map(is_value, row))
        if started and not opening:
            opening = cells_of(line, layout.separator)[0] if line.strip() else ""


def _is_header(row: Row, below: Row, layout: Layout, opening: str, *, apart: bool) -> bool:
    """A remark among the rows is none, and must not cost the rows after it."""
    ours, theirs = _folded(layout.header), _folded(row)
    if theirs[0] == ours[0] != "" or _is_same_table(row, layout.header, apart=False):
        return True
    if len(below) != len(row) or not any(map(is_value, below)):
        return False
    if len(row) != len(layout.names) or any(map(names.is_clock, row)):
        return True
    goes_on = below[0] != opening and re.sub(r"[\d.]+", "0", below[0]) == re.sub(r"[\d.]+", "0", opening)
    return apart and not goes_on


def _is_same_table(new: Row, first: Row, *, apart: bool) -> bool:
    """Columns may be added at any time. A header that drops some, after a gap, starts a summary."""
    ours, theirs = set(_folded(first)), set(_folded(new))
    return theirs >= ours or (not apart and len(theirs & ours) > max(1, len(ours) / 2))


def _folded(row: Row) -> Row:
    """In one letter case, and without the cells that trailing separators make."""
    last = max((place for place, cell in enumerate(row) if cell), default=-1)
    return [cell.casefold() for cell in row[: last + 1]]
