"""A private DuckDB, and the one way that users' text enters its SQL. Column names never do."""

import glob
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb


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
    database.execute("SET TimeZone = 'UTC'; SET Calendar = 'gregorian'; SET enable_progress_bar = false")
    return database


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def path_sql(path: Path) -> str:
    return literal(glob.escape(str(path.absolute())))


def literals(texts: Iterable[str]) -> str:
    return "[" + ", ".join(map(literal, texts)) + "]"
