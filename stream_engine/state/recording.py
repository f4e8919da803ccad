"""A recording: `SERC`, a 2-byte version, and frames: the first run's `Recipe`, then each batch."""

import mmap
import struct
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import msgspec

from ..engine.batch import Batch, Remarks
from ..engine.plan import Recipe
from ..errors import StreamEngineError, UsageError
from .directory import Directory
from .logged import Buffer, Logged, backwards, decode, frame, frames
from .output import FullDiskRetry, OutputFile
from .store import new_lineage

FORMAT = 1
MAGIC = b"SERC"
HEADER = struct.Struct("<4sH")

_OPENING = 0  # the index of the batches that set the engine up as a run found it


def is_recording(path: Path) -> bool:
    """The second byte of the version is zero, which no table with a column called SERC has."""
    with explained("read", path), path.open("rb") as file:
        start = file.read(HEADER.size)
    return start[:4] == MAGIC and start[5:] == b"\0"


@contextmanager
def explained(action: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StreamEngineError(f"Cannot {action} {str(path)!r}: {error.strerror or error}.") from None
    except msgspec.DecodeError as error:
        raise StreamEngineError(f"The recording {str(path)!r} is invalid ({error}); use a copy.") from None


@contextmanager
def mapped(path: Path) -> Iterator[tuple[Buffer, Recipe | None, int]]:
    """Its bytes, its recipe unless a crash cut that off, and where its batches start."""
    with (
        explained("read", path),
        path.open("rb") as file,
        mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data,
    ):
        if (version := HEADER.unpack_from(data)[1]) > FORMAT:
            raise StreamEngineError(
                f"{str(path)!r} was recorded in format {version}, and this release reads up to {FORMAT}; "
                "upgrade stream-engine."
            )
        recipe, start = next(frames(data, HEADER.size), (b"", HEADER.size))
        yield data, Recipe.from_bytes(recipe) if recipe else None, start


def read(path: Path, remarks: Remarks) -> Iterator[tuple[Logged, float]]:
    """Each batch, and the share of the file that has been read."""
    with mapped(path) as (data, _, end):
        for payload, end in frames(data, end):  # noqa: B020
            yield decode(payload), end / len(data)
        if next(backwards(data, end), None):
            raise StreamEngineError(
                f"The recording {str(path)!r} is damaged at byte {end:,}; use a copy, or cut it off there."
            )
        if end < len(data):
            remarks.note("torn", f"{str(path)!r} was cut off in its last batch, which is left out.")


class Recorder:
    """Appends each batch just before the engine has it, so a recording covers every published forecast."""

    def __init__(
        self,
        path: Path,
        recipe: Recipe,
        state: Directory | None,
        resources: ExitStack,
        patient: Callable[[], bool],
    ) -> None:
        """While it is `patient`, it waits for room on a full disk."""
        self._retrying = FullDiskRetry(str(path), lambda: not patient())
        self._path = path
        self._state = state
        self._lineage = state.head.lineage if state else new_lineage()
        self._through: int | None = None  # the last index recorded, if this run carries on from there
        self._unstored: Callable[[], Iterable[tuple[str, bytes]]] = tuple
        self._header = HEADER.pack(MAGIC, FORMAT) + frame(recipe.to_bytes())
        with explained("write", path):
            self._output = resources.enter_context(OutputFile(path, appending=True))
            if self._output.size and not is_recording(path):
                raise UsageError(f"{str(path)!r} exists and is not a recording; give --record a new file.")
            self._end = self._find_end() if self._output.size else 0
        resources.push(self._finish)

    def write(self, batch: Batch, index: int, taken: float) -> None:
        """`taken` is when it was taken in, by `time.monotonic`."""
        self._begin()
        at = time.time() - time.monotonic() + taken
        if self._through is None:
            for opening in self._opening():
                self._append(Logged.of(opening, self._lineage, _OPENING, at).framed())
            self._through = 0
        if index > self._through:
            batch.resumable |= self._state is not None
            self._append(Logged.of(batch, self._lineage, index, at).framed())

    def open_anew(self, keys: Callable[[], Iterable[tuple[str, bytes]]]) -> None:
        """The engine has learnt what no batch will show. `keys` gives those that the state does not."""
        self._through, self._unstored = None, keys

    def sync(self) -> None:
        with explained("write", self._path):
            self._output.sync()

    def _begin(self) -> None:
        """Not before the first batch, so that a run that cannot start leaves the file as it was."""
        if not self._output.used:
            with explained("write", self._path):
                self._output.use(keep=self._end)
            if not self._end:
                self._append(self._header)

    def _finish(self, failure: type[BaseException] | None, *_: object) -> None:
        if not failure:
            self._begin()
        self.sync()

    def _find_end(self) -> int:
        """Leave out a torn frame, an unfinished opening, and what a power cut took from the journal."""
        with mapped(self._path) as (data, recipe, start):
            for payload, end in backwards(data, start):
                logged, state = decode(payload), self._state
                if logged.index == _OPENING:
                    continue
                if state is None or logged.lineage != self._lineage:
                    return end
                if logged.index <= state.last:
                    self._through = logged.index if logged.index >= state.head.through else None
                    return end
            return start if recipe else 0

    def _opening(self) -> Iterator[Batch]:
        yield Batch(restart=True)
        yield from (Batch(stored={key: data}) for key, data in self._unstored())
        if self._state:
            store = self._state.store
            yield from (Batch(stored={key: store.load(key) or b""}) for key in store.names())

    def _append(self, data: bytes) -> None:
        with explained("write", self._path):
            self._retrying.write(self._output.file.write, data)
