"""A private DuckDB, and the one way that users' text enters its SQL. Column names never do."""

import glob
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb

_OF_A_CONNECTION = "SET TimeZone = 'UTC'; SET Calendar = 'gregorian'; SET enable_progress_bar = false"
_shared: ContextVar[duckdb.DuckDBPyConnection | None] = ContextVar("shared", default=None)


def scratch_folder(resources: ExitStack) -> Path:
    return Path(resources.enter_context(TemporaryDirectory(prefix="stream-engine-")))


def connect(resources: ExitStack) -> duckdb.DuckDBPyConnection:
    """It downloads nothing, and spills to a scratch folder what does not fit in its memory."""
    settings: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "temp_directory": str(scratch_folder(resources)),
        "memory_limit": "512MB",
        "threads": 2,  # each needs memory of its own to sort, and the models are slower than one
    }
    database = resources.enter_context(duckdb.connect(config=settings))
    database.execute(_OF_A_CONNECTION)
    return database


@contextmanager
def sharing() -> Iterator[None]:
    """Within this, `connect_briefly` starts no DuckDB of its own, which is a third of a small file's time."""
    with ExitStack() as resources:
        resources.callback(_shared.reset, _shared.set(connect(resources)))
        yield


def connect_briefly(resources: ExitStack) -> duckdb.DuckDBPyConnection:
    """For work whose tables and views are all TEMP, and so private to a connection."""
    if (shared := _shared.get()) is None:
        return connect(resources)
    connection = resources.enter_context(shared.cursor())
    connection.execute(_OF_A_CONNECTION)
    return connection


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def path_sql(path: Path) -> str:
    return literal(glob.escape(str(path.absolute())))


def literals(texts: Iterable[str]) -> str:
    return "[" + ", ".join(map(literal, texts)) + "]"
