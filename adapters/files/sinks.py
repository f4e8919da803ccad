"""The base of sinks that write a file, and the sinks that write lines: JSON Lines, line protocol and CSV."""

import fcntl
import logging
import mmap
import os
import re
import stat
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import msgspec
from msgspec.structs import replace

from stream_engine.engine.alerts.events import Event
from stream_engine.engine.ports import Writing
from stream_engine.engine.records import Records
from stream_engine.errors import UsageError, quoted
from stream_engine.state.output import FullDiskRetry, OutputFile, lock

from ..blocking import BlockingSink
from ..formats.flat import LONG, extras_in, horizon_of, layout
from ..formats.influx import OPENING
from ..formats.json import is_record
from ..formats.lines import lines
from ..formats.rows import row_speller
from ..formats.text import Encoder

log = logging.getLogger(__name__)

_LONGEST_LINE = 1 << 28  # bytes; no more of a first line is read

_KEY = re.compile(rb'^(\{"key":")(?:[^"\\]|\\.?)*+')
_OPENING = b'{"key":"","seq":'  # of every record, without its key

_QUOTED = re.compile(rb'"[^"]*"')


class FileSink(BlockingSink):
    """The base of sinks that write a file.

    `prepare` only takes hold of the file, and checks it. It is first changed by `begin`.

    A run that adds to it begins once it has started. One that replaces it begins with its first record, or
    when it has ended well with none.
    """

    file: Path | int

    def __init__(self, file: Path | int, writing: Writing) -> None:
        super().__init__(f"write {str(file)!r}" if isinstance(file, Path) else "write to standard output")
        self.file = file
        self.label = str(file) if isinstance(file, Path) else "standard output"
        self.writing = replace(writing, horizon=LONG, chosen=False) if writing.format == "long" else writing
        self._begun = self._added = self._narrower = False

    @abstractmethod
    def begin(self) -> None:
        """Make the file ready for records."""

    @abstractmethod
    def add(self, batch: Sequence[Records]) -> None:
        """Like `write`."""

    def put(self, batch: Sequence[Records]) -> None:
        if not self._begun:
            self.begin()
            self._begun = True
        if batch:
            if self._narrower:
                self._check_horizons(batch)
            self.add(batch)
            self._added = True

    def keep_horizon(self, horizon: int | None) -> None:
        """For a file that is added to. It may have the steps that stored keys keep, and not a new key's."""
        if horizon and horizon not in (self.writing.horizon, LONG) and self.writing.chosen:
            self._narrower, self.writing = (
                horizon < self.writing.horizon,
                replace(self.writing, horizon=horizon),
            )
        elif horizon != self.writing.horizon:
            raise self.other_columns()

    def _check_horizons(self, batch: Sequence[Records]) -> None:
        """A file that suits no key is refused, but a new key does not stop the others."""
        longer = [records.key for records in batch if records.forecast.layout.horizon > self.writing.horizon]
        if len(longer) == len(batch) and not self._added:
            raise self.other_columns()
        if longer:
            self._narrower = False
            log.warning(
                "%r has too few columns for all steps of key %r; write to a new file.", self.label, longer[0]
            )

    async def start(self) -> None:
        if self.writing.live:
            await self.write([])

    async def __aexit__(self, failure: object = None, *_: object) -> None:
        try:
            if not (failure or self.stopping or self._begun):
                await self.write([])
        finally:
            await self.close()

    def not_ours(self) -> UsageError:
        return UsageError(
            f"{self.label!r} exists and holds something other than forecast records; "
            "write to a new file, or delete this one first."
        )

    def note_lacking(self, names: Sequence[str]) -> None:
        """For a file that is added to in its own columns."""
        if lacking := [name for name in self.writing.extras if name not in extras_in(tuple(names))]:
            log.warning(
                "%r has no columns for %s; to get them, write to a new file.", self.label, quoted(lacking)
            )

    def other_columns(self) -> UsageError:
        return UsageError(f"{self.label!r} has other columns than this run's; write to a new file.")


class ByteSink(FileSink):
    """The base of sinks that add lines to a file or a descriptor.

    Nothing is buffered: a reader sees each batch at once, and closing cannot fail on a broken pipe.
    """

    @abstractmethod
    def check(self, first: bytes, last: bytes) -> None:
        """Raise unless this run may write to a file with this first line, and this last whole one."""

    @abstractmethod
    def is_torn(self, line: bytes) -> bool:
        """Whether a last line with no end is what a killed run left of a record."""

    def prepare(self, resources: ExitStack) -> None:
        self._output = self._readable = None
        if isinstance(self.file, Path):
            self._output = resources.enter_context(OutputFile(self.file, appending=self.writing.live))
            self._descriptor = self._readable = self._output.file.fileno()
        else:
            self._descriptor = self.file
        self._on_disk = stat.S_ISREG(os.fstat(self._descriptor).st_mode)
        self._retrying = FullDiskRetry(
            self.label, lambda: self.stopping or not (self.writing.live and self._on_disk)
        )
        if self._output and self._output.size:
            with mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_READ) as content:
                first = content[: content.find(b"\n", 0, _LONGEST_LINE) + 1 or _LONGEST_LINE]
                end = content.rfind(b"\n")
                self.check(first, content[content.rfind(b"\n", 0, max(end, 0)) + 1 : end + 1])
        elif self._on_disk and not self._output:
            # The shell opened it, perhaps for writing only, and may give it to several runs with `>>`.
            with suppress(OSError):
                self._readable = os.open(f"/dev/fd/{self.file}", os.O_RDONLY)
                resources.callback(os.close, self._readable)
                lock(self._readable, self.label, fcntl.LOCK_SH)

    def begin(self) -> None:
        if self._output:
            self._output.use(keep=None if self.writing.live else 0)
        if self.writing.live and self._readable is not None and os.fstat(self._readable).st_size:
            self._mend(self._readable)

    def _mend(self, readable: int) -> None:
        """A torn record was never confirmed, so with state it is about to be written again."""
        with mmap.mmap(readable, 0, access=mmap.ACCESS_READ) as content:
            end = content.rfind(b"\n") + 1
            line = content[end:]
        if line and self.is_torn(line):
            os.ftruncate(self._descriptor, end)
            os.lseek(self._descriptor, end, os.SEEK_SET)
        elif line:
            self.send(b"\n")

    def flush(self) -> None:
        if self._on_disk:
            os.fsync(self._descriptor)

    def send(self, data: bytes | memoryview) -> None:
        self._retrying.write(partial(os.write, self._descriptor), data)


def is_zeroed(line: bytes) -> bool:
    """A power cut leaves zeros where a file had grown, and its data had not yet been stored."""
    return bool(line) and not any(line[:16])


class JsonLinesSink(ByteSink):
    """Writes records as JSON Lines."""

    def __init__(self, file: Path | int, writing: Writing) -> None:
        super().__init__(file, writing)
        self._encoder = Encoder(writing.format, writing.digits)

    def check(self, first: bytes, last: bytes) -> None:
        """What is only added to loses nothing, so damage to its last line need not stop a run."""
        for line in [first] if self.writing.live else [first, last or first]:
            if not (is_record(_decoded(line)) or self.is_torn(line)):
                raise self.not_ours()

    def is_torn(self, line: bytes) -> bool:
        opens = _OPENING.startswith(_KEY.sub(rb"\1", line)[: len(_OPENING)])
        return is_zeroed(line) or (opens and _decoded(line) is None)

    def add(self, batch: Sequence[Records]) -> None:
        for block in self._encoder.blocks(batch):
            self.send(block)

    def put_events(self, events: Sequence[Event]) -> None:
        self.put([])
        self.send(b"".join(self._encoder.event_text(event) + b"\n" for event in events))


class LineProtocolSink(JsonLinesSink):
    """Writes records as line protocol."""

    def check(self, first: bytes, last: bytes) -> None:
        for line in [first] if self.writing.live else [first, last or first]:
            if not (OPENING.match(line) or is_zeroed(line) or b"forecast".startswith(line)):
                raise self.not_ours()

    def is_torn(self, line: bytes) -> bool:
        """A time that was cut short looks like any other."""
        return is_zeroed(line) or b"forecast".startswith(line[:8])


def lines_sink(file: Path | int, writing: Writing) -> JsonLinesSink:
    return (LineProtocolSink if writing.format == "influx" else JsonLinesSink)(file, writing)


def _decoded(line: bytes) -> object:
    try:
        return msgspec.json.decode(line)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None


class CsvSink(ByteSink):
    """Writes flat records as CSV."""

    def __init__(self, file: Path, writing: Writing) -> None:
        super().__init__(file, writing)
        self._names = list(layout(self.writing.horizon, writing.extras))

    def check(self, first: bytes, last: bytes) -> None:
        if not last and (self._header().startswith(first) or not any(first)):
            return  # a kill or a power cut came before the header was whole
        names = first.decode(errors="replace").rstrip("\r\n").split(",")
        if (horizon := horizon_of(names)) is None:
            raise self.not_ours()
        if not self.writing.live:
            if last and _QUOTED.sub(b"", last).count(b",") != len(names) - 1 and not is_zeroed(last):
                raise self.not_ours()
        else:
            self.keep_horizon(horizon)
            self._names = names
            self.note_lacking(names)

    def begin(self) -> None:
        super().begin()
        if not os.fstat(self._descriptor).st_size:
            self.send(self._header())

    def _header(self) -> bytes:
        return ",".join(self._names).encode() + b"\n"

    def is_torn(self, line: bytes) -> bool:
        return True  # a number that was cut short looks like any other

    def add(self, batch: Sequence[Records]) -> None:
        speller = partial(row_speller, self.writing.horizon, self._names, csv=True)
        for piece in lines(batch, self.writing.digits, speller):
            self.send(piece.text)
