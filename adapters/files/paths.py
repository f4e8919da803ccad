"""Finds the files that addresses mean and their formats, and unpacks those that DuckDB cannot stream."""

import bz2
import glob
import lzma
import os
import re
import shutil
import zipfile
import zlib
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO

from stream_engine.engine.ports import path_of
from stream_engine.errors import UsageError

JSON_LINES = {".jsonl", ".ndjson", ".json"}
LINE_PROTOCOL = {".lp", ".influx", ".line"}
PARQUET = {".parquet", ".pq"}
WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_ARCHIVES = {".zip", ".xz", ".bz2"}
_COMPRESSIONS = {".gz", ".zst", *_ARCHIVES}
_UNREADABLE = {".7z", ".rar", ".tar", ".tgz", ".npy", ".npz"}


def is_pattern(address: str) -> bool:
    return not os.path.exists(path_of(address)) and glob.escape(address) != address  # noqa: PTH110


def find_files(addresses: Sequence[str]) -> list[Path]:
    """Each file once, in the order of their names, with part2 before part10."""
    found = {path.resolve(): path for address in addresses for path in _matches(address)}
    return sorted(found.values(), key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(20), str(path)))


def _matches(address: str) -> list[Path]:
    path = path_of(address)
    if is_pattern(address):
        matches = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207 - it may be absolute
        if not (files := [match for match in matches if match.is_file()]):
            raise UsageError(f"There is no file that matches {str(path)!r}; check the pattern.")
        return files
    if not os.path.exists(path):  # noqa: PTH110 - unlike `Path.exists`, it never raises
        raise UsageError(f"There is no file {str(path)!r}; check the path.")
    if path.is_dir():
        raise UsageError(f"{str(path)!r} is a folder; name its files, as in {str(path / '*.csv')!r}.")
    if not path.is_file():
        raise UsageError(f"{str(path)!r} is not a regular file; give one, or pipe JSON Lines into -.")
    return [path]


def uncompressed(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in _COMPRESSIONS else path


def without_suffixes(path: Path) -> str:
    """As text that a record can hold, whatever bytes the name is made of."""
    name = uncompressed(path).with_suffix("").as_posix()
    return name.encode(errors="surrogateescape").decode(errors="replace")


def format_of(path: Path) -> str:
    if (suffix := uncompressed(path).suffix.lower()) in _UNREADABLE:
        raise UsageError(f"{suffix} is not a format that is read; save it as CSV, JSON Lines or Parquet.")
    return suffix


def is_archive(path: Path) -> bool:
    return path.suffix.lower() in _ARCHIVES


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
