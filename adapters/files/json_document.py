"""Rewrites one large or indented JSON document as JSON Lines."""

from contextlib import ExitStack
from pathlib import Path

import duckdb

from ..tables.database import connect, path_sql, scratch_folder
from ..tables.text import recode


def as_lines(path: Path, encoding: str, resources: ExitStack, *, array: bool) -> Path | None:
    """A line for each item of an array, or else for each object. None if the file is no such document."""
    folder = scratch_folder(resources)
    plain = path_sql(recode(path, encoding, folder / "document"))
    items = f"read_json_objects({plain}, format = '{'array' if array else 'unstructured'}')"
    try:
        with ExitStack() as reading, (copy := folder / "lines").open("w", encoding="utf-8") as lines:
            query = connect(reading).sql(f"SELECT translate(json, chr(10) || chr(13), '') FROM {items}")
            for rows in query.to_arrow_reader(8192):
                lines.writelines(f"{line}\n" for line in rows[0].to_pylist())
    except (duckdb.InvalidInputException, OSError):  # Arrow passes DuckDB's errors on
        return None
    return copy
