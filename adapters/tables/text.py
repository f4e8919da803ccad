"""One quick pass over a delimited file's bytes, before DuckDB parses them."""

import codecs
import io
import re
import shutil
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

COMPRESSIONS = {".gz": "gzip", ".zst": "zstd"}
_HEAD_CHARACTERS = 128_000  # under the csv module's limit for one cell
_CHUNK_CHARACTERS = 1 << 20
_MOST_WORDY = 1000
_WORDY = re.compile(r'\n(?![0-9])(?!"[0-9])((?:[^\n,;\t|]*+[,;\t|](?![ "-]*+[0-9]))++[^\n,;\t|]*+)(?=\n)')


class Text(NamedTuple):
    path: Path  # of the file, or of its copy in UTF-8
    head: str
    lines: int
    quoted: bool
    wordy: set[str]  # some lines of several cells, none of which starts with a digit


def open_bytes(raw: Any, path: Path) -> Any:
    """An Arrow stream over a file or its path, decompressed as the name says."""
    return pa.input_stream(raw, compression=COMPRESSIONS.get(path.suffix.lower()))


def is_utf8(encoding: str) -> bool:
    return codecs.lookup(encoding).name == "utf-8"


def open_text(path: Path, encoding: str) -> io.TextIOWrapper:
    return io.TextIOWrapper(open_bytes(str(path), path), "utf-8-sig" if is_utf8(encoding) else encoding)


def recode(path: Path, encoding: str, copy: Path) -> Path:
    with open_text(path, encoding) as text, copy.open("w", encoding="utf-8") as recoded:
        shutil.copyfileobj(text, recoded)
    return copy


def scan(path: Path, encoding: str, copy: Path) -> Text:
    """Raises `UnicodeError` if any of the file is not in that encoding."""
    if not is_utf8(encoding):  # DuckDB has few encodings built in
        path = recode(path, encoding, copy)
    with open_text(path, "utf-8") as text:
        head = chunk = text.read(_HEAD_CHARACTERS)
        if head.count("\0") > len(head) / 4:
            raise UnicodeError  # UTF-16 with no byte-order mark
        lines, quoted, wordy = 0, False, set[str]()
        while chunk:
            chunk += text.readline(_CHUNK_CHARACTERS)
            if len(wordy) < _MOST_WORDY:
                wordy.update(_WORDY.findall("\n" + chunk))
            lines, quoted = lines + chunk.count("\n"), quoted or '"' in chunk
            chunk = text.read(_CHUNK_CHARACTERS)
    return Text(path, head, lines, quoted, wordy)
