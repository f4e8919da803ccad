"""A recording: `SERC`, a 2-byte version, and frames: the first run's `Recipe`, then each batch."""

import mmap
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from ..engine.batch import Remarks
from ..errors import StreamEngineError
from .frames import Buffer, backwards, frames
from .logged import Logged, decode
from .recipe import Recipe

FORMAT = 1
MAGIC = b"SERC"
HEADER = struct.Struct("<4sH")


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
