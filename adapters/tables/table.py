"""A CSV or Parquet file as a DuckDB view named `rows`, with a sample of its cells."""

import codecs
import glob
import io
import shutil
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb
import pyarrow as pa

from stream_engine.engine.ports import Reading
from stream_engine.errors import UsageError

from .layout import HEAD_CHARACTERS, Layout, find_layout
from .numbers import MISSING, looks_numeric, number_sql
from .sql import literal

SAMPLE_ROWS = 2000
_COMPRESSIONS = {".gz": "gzip", ".zst": "zstd"}
_NUMERIC_TYPES = ("int", "float", "double", "decimal")


class Column:
    def __init__(self, name: str, index: int, sample: list[str], native: bool) -> None:
        """`native` columns hold numbers already, and need not pass through text."""
        self.name = name
        self.sample = sample  # trimmed; empty where a cell is
        self.filled = [cell for cell in sample if cell.lower() not in MISSING]
        self.raw = f"c{index}"
        self.text = f"trim(c{index}::VARCHAR)"
        self._native = native

    @cached_property
    def numeric(self) -> bool:
        cells = self.filled[:: 1 + len(self.filled) // 200]
        return bool(cells) and 2 * sum(map(looks_numeric, cells)) >= len(cells)

    def number(self, decimal: str) -> str:
        return f"{self.raw}::DOUBLE" if self._native else number_sql(f"{self.raw}::VARCHAR", decimal)


def open_bytes(raw: Any, path: Path) -> Any:
    """An Arrow stream over a file or its path, decompressed as the name says."""
    return pa.input_stream(raw, compression=_COMPRESSIONS.get(path.suffix.lower()))


def is_utf8(encoding: str) -> bool:
    return codecs.lookup(encoding).name == "utf-8"


def connect(resources: ExitStack) -> tuple[duckdb.DuckDBPyConnection, Path]:
    """A database that downloads nothing, and the scratch folder into which it spills a large sort."""
    scratch = resources.enter_context(TemporaryDirectory(prefix="stream-engine-"))
    settings: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "temp_directory": scratch,
        "memory_limit": "1GB",
    }
    database = resources.enter_context(duckdb.connect(config=settings))
    database.execute("SET TimeZone = 'UTC'; SET Calendar = 'gregorian'; SET enable_progress_bar = false")
    return database, Path(scratch)


def _path_sql(path: Path) -> str:
    return literal(glob.escape(str(path.absolute())))


def _compression_sql(path: Path) -> str:
    return literal(_COMPRESSIONS.get(path.suffix.lower(), "none"))


class Table:
    """The view has columns `c0`, `c1`, ..., then `extra`: the first cell past the table's width."""

    def __init__(self, path: Path, reading: Reading, resources: ExitStack, *, parquet: bool) -> None:
        self.database, self._scratch = connect(resources)
        self.layout: Layout | None = None
        self.undecodable = 0  # rows that never reach the view
        names, types = self._view_parquet(path) if parquet else self._view_csv(path, reading)
        self.cells = "concat_ws(' ', " + ", ".join(f"c{index}" for index in range(len(names))) + ")"
        self.database.execute(
            f"CREATE TABLE sample AS FROM rows WHERE trim({self.cells}) <> '' LIMIT {SAMPLE_ROWS}"
        )
        rows = self.database.execute("SELECT coalesce(trim(COLUMNS(*)::VARCHAR), '') FROM sample").fetchall()
        if not rows:
            raise UsageError("it has no rows.")
        self.columns = [
            Column(name, index, [row[index] for row in rows], any(part in kind for part in _NUMERIC_TYPES))
            for index, (name, kind) in enumerate(zip(names, types, strict=True))
        ]

    def one(self, expressions: list[str], source: str = "rows") -> tuple[Any, ...]:
        return self.database.execute(f"SELECT {', '.join(expressions)} FROM {source}").fetchall()[0]

    def sampled(self, expression: str) -> list[Any]:
        return [row[0] for row in self.database.execute(f"SELECT {expression} FROM sample").fetchall()]

    def _view_parquet(self, path: Path) -> tuple[list[str], list[str]]:
        if path.suffix.lower() in _COMPRESSIONS:  # Parquet is read from its end, so it must be unpacked
            with open_bytes(str(path), path) as packed, (path := self._scratch / "copy").open("wb") as copy:
                shutil.copyfileobj(packed, copy)
        source = f"read_parquet({_path_sql(path)}, hive_partitioning = false)"
        relation = self.database.sql(f"FROM {source}")
        aliases = ", ".join(f"c{index}" for index in range(len(relation.columns)))
        self.database.execute(
            f"CREATE VIEW rows AS SELECT *, NULL::VARCHAR AS extra FROM {source} t({aliases})"
        )
        return relation.columns, [kind.id for kind in relation.types]

    def _view_csv(self, path: Path, reading: Reading) -> tuple[list[str], list[str]]:
        errors = "surrogateescape" if is_utf8(reading.encoding) else "strict"
        with io.TextIOWrapper(open_bytes(str(path), path), reading.encoding, errors) as text:
            head = text.read(HEAD_CHARACTERS)
            if not is_utf8(reading.encoding):  # DuckDB has few encodings built in
                with (path := self._scratch / "copy").open("w", encoding="utf-8") as copy:
                    copy.write(head)
                    shutil.copyfileobj(text, copy)
        _require_text(head)
        self.layout = find_layout(head.removeprefix("\ufeff"), reading.decimal)
        if not self._try_view(path, self.layout, quote='"'):
            self._try_view(path, self.layout, quote="")
        return self.layout.names, ["varchar"] * len(self.layout.names)

    def _try_view(self, path: Path, layout: Layout, quote: str) -> bool:
        """False if a quote that is never closed swallowed the rows after it."""
        cells = [f"c{index}" for index in range(len(layout.names))] + ["extra"]
        source = (
            f"read_csv({_path_sql(path)}, compression = {_compression_sql(path)}, auto_detect = false,"
            f" header = false, skip = {layout.skip}, delim = {literal(layout.separator)}, quote = '{quote}',"
            f" escape = '{quote}', columns = {{{', '.join(f'{cell}: VARCHAR' for cell in cells)}}},"
            " null_padding = true, parallel = false, strict_mode = false, hive_partitioning = false"
        )
        unquoted = "*" if quote else "trim(COLUMNS(*), '\"')"
        self.database.execute(
            "DROP TABLE IF EXISTS reject_errors; DROP TABLE IF EXISTS reject_scans;"
            f"CREATE OR REPLACE VIEW rows AS SELECT {unquoted} FROM {source}, ignore_errors = true)"
        )
        row = rf"\n([^\n]*[{layout.separator}]){{{min(len(layout.names) - 1, 100)}}}"
        joined = f"concat({', '.join(cells)})"
        swallows = f"CASE WHEN contains({joined}, chr(10)) THEN regexp_matches({joined}, {literal(row)}) END"
        (swallowed,) = self.one([f"bool_or({swallows})"], f"{source}, store_rejects = true)")
        self.undecodable, too_long = self.one(
            ["count(DISTINCT line)", "bool_or(error_type <> 'INVALID ENCODING')"], "reject_errors"
        )
        return not (swallowed or too_long)


def _require_text(head: str) -> None:
    """A bad byte in a row or two is a bad row; in the header, or all over, it is another encoding."""
    bad = [any("\udc80" <= mark <= "\udcff" for mark in line) for line in head.splitlines()[:200]]
    if any(bad[:1]) or sum(bad) > 2:
        raise UnicodeError
