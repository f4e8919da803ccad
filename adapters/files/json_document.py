"""Rewrites one large or indented JSON document as JSON Lines."""

from contextlib import ExitStack, suppress
from itertools import islice
from pathlib import Path

import duckdb
import msgspec
from msgspec.structs import replace

from stream_engine.engine.ports import Reading
from stream_engine.errors import UsageError

from ..messages.dialects import is_pack
from ..messages.payloads import Refused, parse, parse_document
from ..messages.tabular import rows_of
from ..messages.unpacking import Message, Unpacker
from ..tables.database import connect, path_sql, scratch_folder
from ..tables.layout import recode

MAX_DOCUMENT_BYTES = 100 << 20  # of one that must be held whole, which takes some twenty times its size
_SMALL_BYTES = 1 << 20


def unfold(
    path: Path, opening: bytes, key: str, reading: Reading, resources: ExitStack
) -> tuple[Path, Reading] | None:
    """A file with a tick on each line, and how to read it. None if the file is no such document."""
    folder = scratch_folder(resources)
    plain, copy = recode(path, reading.encoding, folder / "document"), folder / "lines"
    size, array = plain.stat().st_size, opening == b"[" and not reading.items
    if array and size > _SMALL_BYTES and _split(plain, copy, array=True) and _are_ticks(copy, reading):
        return copy, reading
    if size <= MAX_DOCUMENT_BYTES:
        with suppress(Refused):
            document = parse_document(plain.read_bytes())
            ticks = Unpacker(reading).ticks_in(document, Message(b"", key), whole_file=True)
            with copy.open("wb") as lines:
                for start in range(0, len(ticks), 1024):
                    lines.write(msgspec.json.Encoder().encode_lines(ticks[start : start + 1024]))
            return copy, replace(reading, items=None)
    if _split(plain, copy, array=array) and (size <= MAX_DOCUMENT_BYTES or (not array and _has_lines(copy))):
        return copy, reading
    if size > MAX_DOCUMENT_BYTES and not _has_lines(plain):
        raise UsageError(
            f"it is one JSON document of over {MAX_DOCUMENT_BYTES >> 20} MiB, and no array of ticks; "
            "save it in parts, or as CSV, Parquet or JSON Lines."
        )
    return None


def _are_ticks(lines: Path, reading: Reading) -> bool:
    """Whether the first items of an array can be read one by one, so that it need not be held whole."""
    with lines.open("rb") as stream:
        try:
            items = [parse(line) for line in islice(stream, 20)]
            return not is_pack(items) and not rows_of(items, "", reading, whole_file=True)
        except Refused:
            return False


def _has_lines(path: Path) -> bool:
    """Whether an object starts on the second line, as it does after a broken first one."""
    with path.open("rb") as stream:
        return stream.readline(_SMALL_BYTES).endswith(b"\n") and stream.read(1) == b"{"


def _split(plain: Path, copy: Path, *, array: bool) -> bool:
    """A line for each item of an array, or else for each object, in little memory."""
    items = f"read_json_objects({path_sql(plain)}, format = '{'array' if array else 'unstructured'}')"
    try:
        with ExitStack() as reading, copy.open("w", encoding="utf-8") as lines:
            query = connect(reading).sql(f"SELECT translate(json, chr(10) || chr(13), '') FROM {items}")
            for rows in query.to_arrow_reader(8192):
                lines.writelines(f"{line}\n" for line in rows[0].to_pylist())
    except (duckdb.InvalidInputException, OSError):  # Arrow passes DuckDB's errors on
        return False
    return True
