"""A CSV or Parquet file as a DuckDB view named `rows`, with a sample of its cells."""

import shutil
from contextlib import ExitStack
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import duckdb

from stream_engine.engine.batch import Remarks
from stream_engine.engine.ports import Reading

from ..names import CODES, words
from .database import connect_briefly, literal, literals, path_sql, scratch_folder
from .layout import COMPRESSIONS, Layout, NoRows, find_layout, open_bytes, scan
from .numbers import (
    MISSING,
    Scale,
    find_scale,
    first_degrees,
    in_degrees_sql,
    looks_numeric,
    number_sql,
    scale_of_column,
    scaled_sql,
    split,
    split_sql,
)
from .rewriting import as_one_table, may_have_sections, spaced_width, with_tabs

SAMPLE_ROWS = 2000
_NUMERIC_TYPES = ("int", "float", "double", "decimal")


class Column:
    """A table's column, with a sample of its cells."""

    def __init__(self, name: str, index: int, sample: list[str], native: bool) -> None:
        """`native` columns hold numbers already, and need not pass through text."""
        self.name = name
        self.sample = sample  # trimmed; empty where a cell is
        self.filled = [cell for cell in sample if cell.lower() not in MISSING]
        self.index = index
        self.raw = f"c{index}"
        self.text = f"trim(c{index}::VARCHAR)"
        self._native = native
        self._units: tuple[Column, Scale] | None = None
        self._coded = False
        self._by_key = False  # each key keeps to one unit, which need not be that of the others

    @cached_property
    def scale(self) -> Scale | None:
        return None if self._native else find_scale(self.name, self.filled)

    @cached_property
    def _degrees(self) -> str | None:
        return None if self._native else first_degrees(self.filled)

    @cached_property
    def figures(self) -> list[str]:
        """The filled cells, without their units."""
        if not (scale := self.scale):
            return self.filled
        known = {*scale.factors, *scale.others}
        return [found[0] if (found := split(c)) and found[2] in known else c for c in self.filled]

    @property
    def unit(self) -> str | None:
        """What the numbers are converted to, if the file gives each a unit."""
        if self._units:
            return self._units[1].unit
        if self._by_key:
            return None
        return self.scale.unit if self.scale else self._degrees

    def take_units_from(self, other: "Column") -> None:
        if words(other.name)[-1:] in (("unit",), ("units",)) and (scale := scale_of_column(other.filled)):
            self._units = other, scale

    def take_codes(self) -> None:
        """If it holds such words as buy and sell, read them as numbers."""
        self._coded = sum(cell.lower() in CODES for cell in self.filled) > 0.9 * len(self.filled)

    def take_units_by_key(self, table: "Table", keys: list["Column"]) -> None:
        if self.scale or self._degrees:
            own = list(self.scale.factors) if self.scale else [str(self._degrees)]
            suffix = f"nullif({split_sql(self.text)[1]}, '')"
            is_own = f"if({suffix} IS NULL, NULL, list_contains({literals(own)}, {suffix}))"
            kinds = f"SELECT bool_or({is_own}) AS own, bool_or(NOT {is_own}) AS other FROM rows"
            by_key = f"({kinds} GROUP BY {', '.join(key.raw for key in keys)})"
            (self._by_key,) = table.one(["bool_or(other) AND NOT bool_or(own AND other)"], by_key)

    @cached_property
    def _share_of_numbers(self) -> float:
        cells = self.figures[:: 1 + len(self.filled) // 200]
        return sum(map(looks_numeric, cells)) / max(1, len(cells))

    @property
    def numeric(self) -> bool:
        return self._coded or self._share_of_numbers >= 0.5

    @property
    def has_numbers(self) -> bool:
        return self._share_of_numbers > 0

    def number(self, decimal: str) -> str:
        if self._coded:
            cases = " ".join(f"WHEN {literal(word)} THEN {code}" for word, code in CODES.items())
            return f"(CASE lower({self.text}) {cases} END)::DOUBLE"
        if self.scale:
            figure, suffix = split_sql(self.text)
            factors = {"": 1.0, **(self.scale.others if self._by_key else {}), **self.scale.factors}
            return scaled_sql(number_sql(figure, decimal), suffix, factors, "NULL")
        number = f"{self.raw}::DOUBLE" if self._native else number_sql(f"{self.raw}::VARCHAR", decimal)
        if self._degrees and not self._by_key:
            return in_degrees_sql(number, self.text, self._degrees)
        return scaled_sql(number, self._units[0].text, self._units[1].factors, "1") if self._units else number


def _compression_sql(path: Path) -> str:
    return literal(COMPRESSIONS.get(path.suffix.lower(), "none"))


class Table:
    """A file as a DuckDB view.

    The view has columns `c0`, `c1`, ..., then `extra`: the first cell past the table's width.
    """

    def __init__(self, path: Path, reading: Reading, resources: ExitStack, *, parquet: bool) -> None:
        self.database = connect_briefly(resources)
        self._copy = scratch_folder(resources) / "copy"
        self.layout: Layout | None = None
        self.remarks = Remarks()
        self.length = 0  # about how many rows there are
        names, types = self._view_parquet(path) if parquet else self._view_csv(path, reading)
        self.cells = "concat_ws(' ', " + ", ".join(f"c{index}" for index in range(len(names))) + ")"
        self.database.execute(
            f"CREATE TEMP TABLE sample AS FROM rows WHERE trim({self.cells}) <> '' LIMIT {SAMPLE_ROWS}"
        )
        rows = self.database.execute("SELECT coalesce(trim(COLUMNS(*)::VARCHAR), '') FROM sample").fetchall()
        if not rows:
            raise NoRows("it has no rows.")
        self.columns = [
            Column(name, index, [row[index] for row in rows], any(part in kind for part in _NUMERIC_TYPES))
            for index, (name, kind) in enumerate(zip(names, types, strict=True))
        ]
        for column, following in pairwise(self.columns):
            column.take_units_from(following)

    @property
    def headerless(self) -> bool:
        return self.layout is not None and not self.layout.has_header

    def one(self, expressions: list[str], source: str = "rows") -> tuple[Any, ...]:
        return self.database.execute(f"SELECT {', '.join(expressions)} FROM {source}").fetchall()[0]

    def sampled(self, expression: str) -> list[Any]:
        return [row[0] for row in self.database.execute(f"SELECT {expression} FROM sample").fetchall()]

    def _view_parquet(self, path: Path) -> tuple[list[str], list[str]]:
        if path.suffix.lower() in COMPRESSIONS:  # Parquet is read from its end, so it must be unpacked
            with open_bytes(str(path), path) as packed, (path := self._copy).open("wb") as copy:
                shutil.copyfileobj(packed, copy)
        source = f"read_parquet({path_sql(path)}, hive_partitioning = false)"
        relation = self.database.sql(f"FROM {source}")
        aliases = ", ".join(f"c{index}" for index in range(len(relation.columns)))
        self.database.execute(
            f"CREATE TEMP VIEW rows AS SELECT *, NULL::VARCHAR AS extra FROM {source} t({aliases})"
        )
        (self.length,) = self.one(["count(*)"])
        return relation.columns, [kind.id for kind in relation.types]

    def _view_csv(self, path: Path, reading: Reading) -> tuple[list[str], list[str]]:
        text = scan(path, reading.encoding, self._copy)
        if width := spaced_width(text.head):
            text = scan(with_tabs(text, width, self._copy.with_name("tabbed")), "utf-8", self._copy)
        layout = find_layout(text.head, reading.decimal)
        if may_have_sections(text, layout):
            layout = as_one_table(text, layout, joined := self._copy.with_name("joined"), self.remarks)
            text = scan(joined, "utf-8", self._copy)
        self.layout = layout
        self.length = text.lines - layout.skip
        cells = [f"c{index}" for index in range(len(layout.names))] + ["extra"]

        def source(quote: str) -> str:
            return (
                f"read_csv({path_sql(text.path)}, compression = {_compression_sql(text.path)},"
                f" auto_detect = false, header = false, skip = {layout.skip}, quote = '{quote}',"
                f" delim = {literal(layout.separator)}, escape = '{quote}', null_padding = true,"
                f" columns = {{{', '.join(f'{cell}: VARCHAR' for cell in cells)}}},"
                " parallel = false, strict_mode = false, hive_partitioning = false)"
            )

        if text.quoted and self._quote_swallows_rows(source('"'), cells, layout.separator):
            self.database.execute(f"CREATE TEMP VIEW rows AS SELECT trim(COLUMNS(*), '\"') FROM {source('')}")
        else:
            self.database.execute("CREATE TEMP VIEW rows AS FROM " + source('"'))
        return layout.names, ["varchar"] * len(layout.names)

    def _quote_swallows_rows(self, source: str, cells: list[str], separator: str) -> bool:
        """Whether a quote that is never closed takes the rows after it for one cell."""
        row = rf"\n([^\n]*[{separator}]){{{min(len(cells) - 2, 100)}}}"
        joined = f"concat({', '.join(cells)})"
        swallows = f"CASE WHEN contains({joined}, chr(10)) THEN regexp_matches({joined}, {literal(row)}) END"
        try:
            return bool(self.one([f"bool_or({swallows})"], source)[0])
        except duckdb.InvalidInputException:  # the cell grew past the limit for a row
            return True
