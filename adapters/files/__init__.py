"""Files as sources and sinks. Each format's libraries are imported only when it is used."""

import os

from msgspec.structs import replace

from stream_engine.engine.ports import Reading, Sink, Source, Writing, path_of
from stream_engine.errors import UsageError
from stream_engine.state.recording import is_recording

from .paths import JSON_LINES, PARQUET, find_files


def file_source(address: str, reading: Reading, *more: str) -> Source:
    files = find_files([address, *more, *(path for paths, _ in reading.beside for path in paths)])
    if recordings := sum(map(is_recording, files)):
        if recordings < len(files):
            raise UsageError("Recordings and other files cannot be replayed together; give one kind.")
        from .recording_source import RecordingSource

        return RecordingSource(files, reading)
    from .replay import FileReplay

    return FileReplay([address, *more], reading)


def file_sink(address: str, writing: Writing) -> Sink:
    path = path_of(address)
    suffix = path.suffix.lower()
    if not os.path.isdir(path.parent):  # noqa: PTH112 - unlike `Path.is_dir`, it never raises
        raise UsageError(f"There is no folder {str(path.parent)!r} to write in; create it first.")
    if writing.events:
        from .event_sink import EventFileSink

        if suffix not in JSON_LINES - {".json"} | {".csv"}:
            raise UsageError(f"Cannot write alerts to {str(path)!r}; end the name in .jsonl or .csv.")
        return EventFileSink(path, writing, csv=suffix == ".csv")
    if suffix == ".lp":
        writing = replace(writing, format="influx")
    if suffix in JSON_LINES - {".json"} or (writing.format == "influx" and suffix not in {".csv", *PARQUET}):
        from .sinks import lines_sink

        return lines_sink(path, writing)
    if suffix == ".csv":
        from .sinks import CsvSink

        return CsvSink(path, writing)
    if suffix in PARQUET:
        from .parquet_sink import LiveParquetSink, ParquetSink

        return (LiveParquetSink if writing.live else ParquetSink)(path, writing)
    raise UsageError(
        f"Cannot tell the format of {str(path)!r}; end the name in .jsonl, .csv, .parquet or .lp."
    )
