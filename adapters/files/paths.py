"""Finds the files that addresses mean, and what their names say."""

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path

from stream_engine.engine.addresses import path_of
from stream_engine.errors import UsageError

from .archives import ARCHIVES

JSON_LINES = {".jsonl", ".ndjson", ".json"}
LINE_PROTOCOL = {".lp", ".influx", ".line"}
PARQUET = {".parquet", ".pq"}
WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_COMPRESSIONS = {".gz", ".zst", *ARCHIVES}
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
