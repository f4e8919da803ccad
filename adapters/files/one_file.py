"""Reads one file of any format, and names it in each error."""

from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import duckdb

from stream_engine.engine.batch import Batch
from stream_engine.engine.ports import Reading
from stream_engine.errors import StreamEngineError, UsageError

from ..messages.dialects import is_line_protocol
from ..tables.database import scratch_folder
from ..tables.text import open_text
from . import paths
from .archives import is_archive, unpack
from .reader import FileReader

ReadFile = Callable[[Path, str, Reading], Generator[Batch]]


def read_file(
    path: Path, default_key: str, reading: Reading, original: Path | None = None
) -> Generator[Batch]:
    """The first batch has no ticks: it says what was decided. The ticks follow, oldest first."""
    with explained(repr(str(original or path)), reading), ExitStack() as resources:
        paths.format_of(path)
        if is_archive(path):
            path = unpack(path, scratch_folder(resources))
        reader = _reader(path, default_key, reading)
        if (order := reader.inspect(resources)) != "oldest first":
            reader.remarks.note("order", f"The rows are {order}, so they are replayed by time.")
        yield Batch(remarks=reader.remarks, progress=0.0)
        yield from reader.replay()


def _reader(path: Path, default_key: str, reading: Reading) -> FileReader:
    suffix = paths.format_of(path)
    if suffix in paths.JSON_LINES | paths.LINE_PROTOCOL or _holds_points(path, reading):
        from .json_reader import JsonLinesReader

        return JsonLinesReader(path, default_key, reading)
    from .table_reader import TableReader

    return TableReader(path, default_key, reading, parquet=suffix in paths.PARQUET)


def _holds_points(path: Path, reading: Reading) -> bool:
    """Whether the file is in line protocol, whatever its name."""
    with suppress(UnicodeError), open_text(path, reading.encoding) as text:
        return is_line_protocol(text.read(1 << 16).encode())
    return False


@contextmanager
def explained(name: str, reading: Reading) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise type(error)(f"Cannot read {name}: {error}") from None
    except UnicodeError:
        raise UsageError(
            f"Cannot read {name}: it is not {reading.encoding} text; name its encoding, "
            "as in --encoding cp1252 or --encoding utf-16."
        ) from None
    except (duckdb.Error, OSError) as error:  # Arrow passes DuckDB's errors on as the latter
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0].rstrip(".")
        if "Maximum line size" in str(error):
            cause = "a row is over 2 MB; remove it"
        raise StreamEngineError(f"Cannot read {name}: {cause}.") from error
