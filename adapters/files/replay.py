"""The source that replays one file, or several as one stream, even while they are still growing."""

import fcntl
import os
import re
import signal
import time
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from itertools import chain, takewhile
from pathlib import Path
from typing import Any, BinaryIO

from msgspec.structs import replace

from stream_engine.engine.batch import Batch, Remarks
from stream_engine.engine.limits import MAX_MESSAGE_BYTES
from stream_engine.engine.ports import Reading
from stream_engine.errors import UsageError, quoted

from ..blocking import BlockingSource
from ..tables.database import scratch_folder
from ..tables.layout import NoRows
from . import paths
from .bookmarks import Bookmarks
from .lenders import lent, set_apart
from .merging import BY_FILE, Merger
from .pacing import Pacer, in_grains
from .readers import ReadFile, explained, read_file
from .spool import BY_TIME, Spool

UNENDED = "\0unended"  # in a cursor, beside the keys' marks: checksums of the files that lack a line end

_PATIENCE = (60, 24 * 3600)  # seconds of rest that finish a file with no sign of a cut, and with one sign
_BLOCK = 4096  # a buffered writer stops at a multiple of this
_LINES = 50  # before the last, with which it is compared
_FEWEST_LINES = 8  # that show how many decimals a column has
_PRECISE = re.compile(r"[1-9][\d.]{14,}$")  # further digits are at the limit of a double
_BINARY = (b"PAR1", b"PK\3\4", b"\xd0\xcf\x11\xe0")  # how Parquet files and workbooks start
_HELD_BACK = "last line held back: it has no line end, so it may be half-written; end it, or replay again"


class GrowingFiles:
    """Reads files that may still be growing, for a state, which can never unlearn a half-written line.

    A last line with no line end is either half-written or the end of a finished file. It is held back until
    its spelling, or the time for which the file has been left alone, shows that it is whole.
    """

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


class FileReplay(BlockingSource):
    """The source that replays data files."""

    label = "files"  # bookmarks are by key, so they hold whichever files the next run is given

    def __init__(self, addresses: Sequence[str], reading: Reading) -> None:
        super().__init__(f"read {quoted(addresses, 3)}")
        self._own = paths.find_files(addresses)
        self._beside = [FileReplay(*other) for other in reading.beside]
        self.files = [*self._own, *(file for other in self._beside for file in other.files)]
        # A pattern gives the same key while it matches one file as it will when it matches many.
        self._pattern = paths.is_pattern(addresses[0])
        self._several = len(self._own) > 1 or self._pattern
        self.default_key: str = reading.name or paths.without_suffixes(Path(self.files[0].name))
        self._reading = reading
        self._bookmarks: Bookmarks | None = None
        self._growing: GrowingFiles | None = None

    def resume(self, identity: str, cursor: Any) -> None:
        marks = dict(cursor or {})
        self._growing = GrowingFiles(marks.pop(UNENDED, ()))
        self._bookmarks = Bookmarks(marks, future=bool(self._reading.future))

    def prepare(self, resources: ExitStack) -> None:
        """What is wrong with a file shows here, before any output is opened."""
        read = partial(self._growing.read, resources) if self._growing else read_file
        replays, lenders = self._parts()
        alone = len(replays) == 1 and not lenders
        replay = (
            self._replay(read, resources) if alone else self._replay_all(replays, lenders, read, resources)
        )
        self._batches = resources.enter_context(closing(replay()))
        self._first = next(self._batches)
        if self._bookmarks and self._growing:
            with closing(replay()) as batches:
                self._bookmarks.find(self._until_stopped(batches))
            self._first.cursor = {UNENDED: self._growing.unended or None}

    def read(self) -> Iterator[Batch]:
        yield self._first
        batches = self._until_stopped(self._batches)
        # Batches are cut before they are marked, so that each has its own cursor.
        batches = in_grains(batches, speed) if (speed := self._reading.speed) else batches
        batches = self._bookmarks.unlearnt(batches) if self._bookmarks else batches
        for batch in Pacer(speed, self).pace(batches) if speed else batches:
            batch.from_file = True
            yield batch

    def _parts(self) -> tuple[list["FileReplay"], list[tuple[Path, Reading]]]:
        """The files that are read with the same options, and those that only give a `--future`."""
        replays = [self, *self._beside]
        if self._reading.future and len(self.files) > 1:
            rest, lenders = set_apart([(replay._own, replay._reading) for replay in replays])
            if lenders:
                parts = [
                    FileReplay(list(map(str, own)), replace(reading, beside=())) for own, reading in rest
                ]
                parts[0]._several |= self._pattern
                return parts, lenders
        return replays, []

    def _replay_all(
        self,
        replays: list["FileReplay"],
        lenders: list[tuple[Path, Reading]],
        read: ReadFile,
        resources: ExitStack,
    ) -> Callable[[], Generator[Batch]]:
        spool, remarks = Spool(resources), Remarks()
        given = (replay._replay(read, resources)() for replay in replays)
        lending = (lent(read(path, "", own), path, own.values) for path, own in lenders)
        for rank, part in enumerate(chain(given, lending)):
            for batch in self._until_stopped(part):
                remarks.add(batch.remarks)
                spool.add(batch, rank)

        def batches() -> Generator[Batch]:
            yield Batch(remarks=remarks, progress=0.0)
            yield from spool.batches(
                BY_TIME, self._reading.batch_values, {r: {} for r in range(len(replays) + len(lenders))}
            )

        return batches

    def _replay(self, read: ReadFile, resources: ExitStack) -> Callable[[], Generator[Batch]]:
        reading, path, key = self._reading, self.files[0], self.default_key
        if not (self._several or reading.joined or reading.keys == (BY_FILE,)):
            return partial(read, path, key, reading)
        merger = Merger(self._own, reading if self._several else replace(reading, name=key), resources)
        merger.fill(read, self._until_stopped)
        return merger.batches

    def _until_stopped(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        return takewhile(lambda _: not self.stopping, batches)
