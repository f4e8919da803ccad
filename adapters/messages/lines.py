"""Cuts a stream of bytes into lines, without ever holding a line longer than a message may be."""

from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator

from stream_engine.engine.limits import MAX_MESSAGE_BYTES

CHUNK_BYTES = 1 << 21


def split_lines(chunks: Iterable[bytes]) -> Iterator[list[bytes]]:
    """The lines that each chunk completes, without blank ones. An empty chunk marks the true end.

    Without that mark an unfinished line is dropped: the `12` of an interrupted `123` is not a tick.
    """
    unfinished = b""
    for chunk in chunks:
        text = (unfinished + chunk).removeprefix(BOM_UTF8)
        lines = text.splitlines()
        # An overlong line keeps just enough to be refused for its size when it does end.
        unfinished = lines.pop()[: MAX_MESSAGE_BYTES + 1] if chunk and text[-1:] not in b"\r\n" else b""
        if lines := [line for line in lines if line.strip()]:
            yield lines
