"""Files as sources and sinks. Each format's libraries are imported only when it is used."""

import os
from pathlib import Path

from stream_engine.engine.ports import Reading, Sink, Source, Writing
from stream_engine.errors import UsageError

_COMPRESSIONS = {".gz", ".zst"}
_JSON_LINES = {".jsonl", ".ndjson", ".json"}
_PARQUET = {".parquet", ".pq"}
_UNREADABLE = {".xlsx", ".xls", ".ods", ".zip", ".bz2", ".xz", ".7z", ".npy", ".npz"}


def file_source(address: str, reading: Reading) -> Source:
    path = _path(address)
    if not os.path.exists(path):  # noqa: PTH110 - unlike `Path.exists`, it never raises
        raise UsageError(f"There is no file {str(path)!r}; check the path.")
    if not path.is_file():
        raise UsageError(f"{str(path)!r} is not a regular file; give one, or pipe JSON Lines into -.")
    compressed = path.suffix.lower() in _COMPRESSIONS
    suffix = (Path(path.stem) if compressed else path).suffix.lower()
    if suffix in _UNREADABLE:
        raise UsageError(f"Cannot read {suffix} files; save the data as CSV, JSON Lines or Parquet.")
    key = Path(path.stem).stem if compressed else path.stem
    if suffix in _JSON_LINES:
        from .json_source import JsonLinesSource

        return JsonLinesSource(path, key, reading)
    from .table_source import TableSource

    return TableSource(path, key, reading, parquet=suffix in _PARQUET)


def file_sink(address: str, writing: Writing) -> Sink:
    path = _path(address)
    suffix = path.suffix.lower()
    if not os.path.isdir(path.parent):  # noqa: PTH112
        raise UsageError(f"There is no folder {str(path.parent)!r} to write in; create it first.")
    if suffix in _JSON_LINES - {".json"}:
        from .json_sink import JsonLinesSink

        return JsonLinesSink(path, writing)
    if suffix == ".csv":
        from .table_sinks import CsvSink

        return CsvSink(path, writing)
    if suffix in _PARQUET:
        from .table_sinks import ParquetSink

        return ParquetSink(path, writing)
    raise UsageError(f"Cannot tell the format of {str(path)!r}; end the name in .jsonl, .csv or .parquet.")


def _path(address: str) -> Path:
    return Path(address.removeprefix("file://"))
