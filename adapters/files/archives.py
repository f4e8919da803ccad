"""Unpacks the kinds of compressed file that DuckDB cannot stream."""

import bz2
import lzma
import re
import shutil
import zipfile
import zlib
from contextlib import ExitStack
from pathlib import Path
from typing import IO

from stream_engine.errors import UsageError

ARCHIVES = {".zip", ".xz", ".bz2"}


def is_archive(path: Path) -> bool:
    return path.suffix.lower() in ARCHIVES


def unpack(path: Path, folder: Path) -> Path:
    """A copy in `folder` of the file that an archive holds."""
    try:
        with ExitStack() as resources:
            name, packed = _open_archive(path, resources)
            with (copy := folder / f"copy{Path(name).suffix}").open("wb") as stream:
                shutil.copyfileobj(packed, stream)
    except (zipfile.BadZipFile, lzma.LZMAError, zlib.error, EOFError, RuntimeError) as error:
        raise UsageError(f"it cannot be unpacked ({error}); fetch it again, or unpack it first.") from None
    return copy


def _open_archive(path: Path, resources: ExitStack) -> tuple[str, IO[bytes]]:
    if path.suffix.lower() != ".zip":
        opener = lzma.open if path.suffix.lower() == ".xz" else bz2.open
        return path.stem, resources.enter_context(opener(path))
    archive = resources.enter_context(zipfile.ZipFile(path))
    members = [name for name in archive.namelist() if not re.search(r"/$|(^|/)(\.|__MACOSX)", name)]
    if len(members) != 1:
        raise UsageError(f"it holds {len(members)} files, not one; unpack it and name them.")
    return members[0], resources.enter_context(archive.open(members[0]))
