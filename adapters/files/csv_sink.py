"""Writes flat records as CSV."""

import os
import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import msgspec

from stream_engine.engine.ports import Writing
from stream_engine.engine.records import Records

from ..formats.flat import horizon_of, layout, python_columns
from .byte_sink import ByteSink, is_zeroed

_FORMULA_STARTS = tuple("=+-@＝＋－＠")
_ESCAPES = str.maketrans({"\n": r"\n", "\r": r"\r", "\t": r"\t", '"': '""'})
_QUOTED = re.compile(rb'"[^"]*"')

_encode = msgspec.json.Encoder().encode


class CsvSink(ByteSink):
    def __init__(self, file: Path, writing: Writing) -> None:
        super().__init__(file, writing)
        self._names = list(layout(writing.horizon))

    def check(self, first: bytes, last: bytes) -> None:
        if not last and (self._header().startswith(first) or not any(first)):
            return  # a kill or a power cut came before the header was whole
        names = first.decode(errors="replace").rstrip("\r\n").split(",")
        if (horizon := horizon_of(names)) is None:
            raise self.not_ours()
        if not self.writing.live:
            if last and _QUOTED.sub(b"", last).count(b",") != len(names) - 1 and not is_zeroed(last):
                raise self.not_ours()
        elif horizon != self.writing.horizon:
            raise self.other_columns()
        else:
            self._names = names

    def begin(self) -> None:
        super().begin()
        if not os.fstat(self._descriptor).st_size:
            self.send(self._header())

    def _header(self) -> bytes:
        return ",".join(self._names).encode() + b"\n"

    def is_torn(self, line: bytes) -> bool:
        return True  # a number that was cut short looks like any other

    def add(self, batch: Sequence[Records]) -> None:
        """A JSON array without its brackets is a row, and msgspec spells numbers faster than CSV writers."""
        columns = python_columns(batch, self.writing.horizon, self._names, _cell, msgspec.Raw(b""))
        self.send(b"\n".join([*(_encode(row)[1:-1] for row in zip(*columns, strict=True)), b""]))


@lru_cache(maxsize=4096)
def _cell(name: str) -> msgspec.Raw:
    """On one line. A leading apostrophe makes a spreadsheet show the text instead of running it."""
    mark = "'" if name.lstrip().startswith(_FORMULA_STARTS) else ""
    return msgspec.Raw(f'"{mark}{name.translate(_ESCAPES)}"'.encode())
