"""Writes flat records as CSV."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import lru_cache
from pathlib import Path

import msgspec

from stream_engine.engine.records import Records
from stream_engine.errors import UsageError

from ..formats.flat import column_names, python_columns
from .byte_sink import ByteSink

_FORMULA_STARTS = tuple("=+-@＝＋－＠")
_ESCAPES = str.maketrans({"\n": r"\n", "\r": r"\r", "\t": r"\t", '"': '""'})

_encode = msgspec.json.Encoder().encode


class CsvSink(ByteSink):
    file: Path

    def prepare(self, resources: ExitStack) -> None:
        header = ",".join(column_names(self.writing.horizon)).encode() + b"\n"
        if self.writing.live and self.file.is_file():
            with self.file.open("rb") as earlier:
                if not header.startswith(earlier.read(len(header))):
                    raise UsageError(
                        f"{self.label!r} has other columns than this run's; write to a new file."
                    )
        super().prepare(resources)
        if not self.file.stat().st_size:
            self.send(header)

    def is_torn(self, line: bytes) -> bool:
        return True  # a number that was cut short looks like any other

    def put(self, batch: Sequence[Records]) -> None:
        """A JSON array without its brackets is a row, and msgspec spells numbers faster than CSV writers."""
        columns = python_columns(batch, self.writing.horizon, _cell, msgspec.Raw(b""))
        self.send(b"\n".join([*(_encode(row)[1:-1] for row in zip(*columns, strict=True)), b""]))


@lru_cache(maxsize=4096)
def _cell(name: str) -> msgspec.Raw:
    """On one line. A leading apostrophe makes a spreadsheet show the text instead of running it."""
    mark = "'" if name.lstrip().startswith(_FORMULA_STARTS) else ""
    return msgspec.Raw(f'"{mark}{name.translate(_ESCAPES)}"'.encode())
