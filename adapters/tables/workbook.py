"""A spreadsheet's table as delimited text, so that it is read by the same rules."""

import csv
import io
from collections.abc import Iterable, Iterator
from datetime import timedelta
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from stream_engine.engine.batch import Remarks
from stream_engine.engine.ports import Reading
from stream_engine.errors import UsageError, quoted

from .. import names
from .layout import HEAD_ROWS, Layout, NoRows, Row, find_layout, open_bytes


class _Sheet(NamedTuple):
    name: str
    layout: Layout
    height: int
    first: Row


def as_text(path: Path, reading: Reading, copy: Path, remarks: Remarks) -> Path:
    """The longest sheet with the columns that the options name, and the others that have the same columns."""
    try:
        with (
            open_bytes(str(path), path) as file,
            CalamineWorkbook.from_filelike(io.BytesIO(file.read())) as book,
        ):
            sheets = list(_tables(book, reading))
            if not sheets:
                raise NoRows("it has no sheet with rows of numbers.")
            longest = max(sheets, key=lambda sheet: (_has_columns(sheet, reading), sheet.height))
            alike = [s for s in sheets if s is longest or _are_alike(s.layout, longest.layout)]
            with copy.open("w", encoding="utf-8", newline="") as text:
                csv.writer(text, lineterminator="\n").writerows(_joined(book, alike, reading))
    except CalamineError as error:
        raise UsageError(f"it cannot be opened as a workbook ({error}); save it again, or as CSV.") from None
    if others := [sheet.name for sheet in sheets if sheet not in alike]:
        taken = quoted(sheet.name for sheet in alike)
        remarks.note("sheets", f"Read: {taken}. For {quoted(others)}, name one of its columns with --value.")
    return copy


def _tables(book: CalamineWorkbook, reading: Reading) -> Iterator[_Sheet]:
    for about in book.sheets_metadata:
        if about.typ == SheetTypeEnum.WorkSheet and about.visible == SheetVisibleEnum.Visible:
            sheet = book.get_sheet_by_name(about.name, load_merged_cells=False)
            head = list(islice(_rows(sheet, reading), HEAD_ROWS))
            csv.writer(text := io.StringIO()).writerows(head)
            try:
                layout = find_layout(text.getvalue(), reading.decimal)
            except NoRows:
                continue
            yield _Sheet(about.name, layout, sheet.height, next(iter(head[layout.skip :]), []))


def _has_columns(sheet: _Sheet, reading: Reading) -> bool:
    has = partial(names.find, names=sheet.layout.names)
    try:
        reading = reading.settled(has)
    except UsageError:  # another sheet may have a column of that name
        return False
    return all(map(has, (*reading.values, *reading.inputs, *reading.operands)))


def _are_alike(one: Layout, other: Layout) -> bool:
    return one.has_header and sorted(map(str.casefold, one.names)) == sorted(map(str.casefold, other.names))


def _joined(book: CalamineWorkbook, sheets: list[_Sheet], reading: Reading) -> Iterable[Row]:
    """Several sheets get a last column, `sheet`, which becomes the key if they cover the same times."""
    if len(sheets) == 1:
        yield from _rows(book.get_sheet_by_name(sheets[0].name, load_merged_cells=False), reading)
        return
    layout = sheets[0].layout
    yield from (*layout.above, [*layout.names, "sheet"])
    for sheet in sorted(sheets, key=lambda sheet: sheet.first[:1]):  # by date, if that comes first
        own = sheet.layout.names
        places = [own.index(names.find(name, own) or name) for name in layout.names]
        for row in islice(
            _rows(book.get_sheet_by_name(sheet.name, load_merged_cells=False), reading),
            sheet.layout.skip,
            None,
        ):
            yield [*(row[place] for place in places), sheet.name] if any(row) else []


def _rows(sheet: CalamineSheet, reading: Reading) -> Iterator[Row]:
    if sheet.start:
        for row in sheet.iter_rows():
            yield [_text(cell, reading.decimal or ".") for cell in row[-sheet.width :]]


def _text(cell: object, decimal: str) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", decimal)
    if isinstance(cell, timedelta):
        return f"{cell // timedelta(hours=1)}:{str(cell).partition(':')[2]}"
    return str(cell).replace("\n", " ").replace("\r", "")
