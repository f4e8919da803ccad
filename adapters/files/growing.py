"""Reads files that may still be growing, for a state, which can never unlearn a half-written line.

A last line with no line end is either half-written or the end of a finished file. It is held back until
its spelling, or the time for which the file has been left alone, shows that it is whole.
"""

import fcntl
import os
import re
import signal
import time
import zlib
from collections.abc import Generator, Iterable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import BinaryIO

from stream_engine.engine.batch import Batch
from stream_engine.engine.limits import MAX_MESSAGE_BYTES
from stream_engine.engine.ports import Reading
from stream_engine.errors import UsageError

from ..tables.database import scratch_folder
from ..tables.layout import NoRows
from . import paths
from .one_file import explained, read_file

UNENDED = "\0unended"  # in a cursor, beside the keys' marks: checksums of the files that lack a line end

_PATIENCE = (60, 24 * 3600)  # seconds of rest that finish a file with no sign of a cut, and with one sign
_BLOCK = 4096  # a buffered writer stops at a multiple of this
_LINES = 50  # before the last, with which it is compared
_FEWEST_LINES = 8  # that show how many decimals a column has
_PRECISE = re.compile(r"[1-9][\d.]{14,}$")  # further digits are at the limit of a double
_BINARY = (b"PAR1", b"PK\3\4", b"\xd0\xcf\x11\xe0")  # how Parquet files and workbooks start
_HELD_BACK = "last line held back: it has no line end, so it may be half-written; end it, or replay again"


class GrowingFiles:
    def __init__(self, unended: Iterable[int]) -> None:
        self.unended: list[int] = []
        self._seen_before = set(unended)
        self._copies: dict[Path, tuple[Path, str]] = {}  # and the line that each lacks

    def read(self, resources: ExitStack, path: Path, default_key: str, reading: Reading) -> Generator[Batch]:
        """As `read_file`, but every reading of a file gives the same whole lines."""
        if path not in self._copies:
            with explained(repr(str(path)), reading):
                self._copies[path] = self._whole_lines(path, reading.encoding, resources)
        copy, line = self._copies[path]
        with closing(read_file(copy, default_key, reading, path)) as batches:
            try:
                first = next(batches)
            except UsageError as error:
                if not line or not (isinstance(error, NoRows) or copy.stat().st_size == 0):
                    raise
                first = Batch(progress=0.0)  # its first row is still being written
            if line and any("newest first" in text for _, text in first.remarks.notes):
                # It grows at its top, and its last line is the oldest, which could not be learnt later.
                yield from read_file(path, default_key, reading)
                return
            if line:
                first.remarks.fault(_HELD_BACK, f"{path.name}: {line}")
            yield first
            yield from batches

    def _whole_lines(self, path: Path, encoding: str, resources: ExitStack) -> tuple[Path, str]:
        with path.open("rb") as file:
            start, status = file.read(4), os.fstat(file.fileno())
            if paths.uncompressed(path) != path or start in _BINARY:
                return path, ""
            size, rest, writing = status.st_size, time.time() - status.st_mtime, _is_open_for_writing(file)
            width = len("\n\n".encode(encoding)) - len("\n".encode(encoding))
            file.seek(offset := max(size - MAX_MESSAGE_BYTES, 0) // width * width)
            ending = file.read(size - offset)
            whole = -(-(max(ending.rfind(b"\n"), ending.rfind(b"\r")) + 1) // width) * width
            *above, line = re.split(r"\r\n?|\n", ending.decode(encoding, "replace"))[-_LINES:]
            above = [row for row in above[1:] if row.strip()]  # the first may be a header
            if line.strip() and not _is_whole(line, above, paths.format_of(path) in paths.JSON_LINES):
                signs = writing + (size % _BLOCK == 0) + _looks_cut(line, above)
                self.unended.append(checksum := zlib.crc32(ending, size))
                waited = signs < len(_PATIENCE) and rest > _PATIENCE[signs]
                if not (waited or (not signs and checksum in self._seen_before)):
                    return _copy(file, offset + whole, scratch_folder(resources) / path.name), line
            if writing or rest < _PATIENCE[0]:  # it may grow while it is read
                return _copy(file, size, scratch_folder(resources) / path.name), ""
        return path, ""


def _is_whole(line: str, above: list[str], json: bool) -> bool:
    """Whether more characters could not change what the line says."""
    if json:  # half an object is no JSON, so only a bare number can be misread
        return line.rstrip().endswith(("}", "]"))
    if len(above) < _FEWEST_LINES or _looks_cut(line, above):
        return False
    decimals = sorted(map(_decimals, above))
    full = _decimals(line) == decimals[len(above) // 2] == decimals[-1] or _PRECISE.search(line) is not None
    return line.endswith('"') or (decimals[0] > 0 and full)


def _looks_cut(line: str, above: list[str]) -> bool:
    """Whether it is spelt like the start of the lines above, and like none of them in full."""
    own, shapes = _shape(line), set(map(_shape, above))
    decimals = set(map(_decimals, above))
    short = len(above) >= _FEWEST_LINES and len(decimals) == 1 and _decimals(line) < min(decimals)
    return short or (own not in shapes and any(shape.startswith(own) for shape in shapes))


def _shape(line: str) -> str:
    return re.sub(r"\w+", "0", line.replace("-", ""))


def _decimals(line: str) -> int:
    """Those of the number that ends the line."""
    found = re.search(r"[.,](\d+)$" if re.search(r"[;\t]", line) else r"\.(\d+)$", line)
    return len(found[1]) if found else 0


def _is_open_for_writing(file: BinaryIO) -> bool:
    """Linux refuses a read lease on a file that any process may write. Elsewhere it is not known."""
    with suppress(AttributeError, OSError):
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # or a writer that came now would end this process
        try:
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except BlockingIOError:
            return True
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    return False


def _copy(file: BinaryIO, size: int, copy: Path) -> Path:
    file.seek(0)
    with copy.open("wb") as stream:
        while chunk := file.read(min(size - stream.tell(), 1 << 20)):
            stream.write(chunk)
    return copy
