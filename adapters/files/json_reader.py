"""Replays a JSON Lines file. Each line is a message, read just as it would be from a broker."""

from collections.abc import Generator, Iterator
from contextlib import ExitStack, suppress
from itertools import chain, islice, repeat

import pyarrow as pa

from stream_engine.engine.batch import Batch
from stream_engine.errors import UsageError

from .. import names
from ..messages.decoder import Decoder, Message
from ..messages.fields import Fields, Refused
from ..messages.lines import CHUNK_BYTES, split_lines
from ..messages.shape import TELEGRAF_PARTS
from ..messages.unpacking import unpack
from ..messages.values import number
from ..sampling import Order, refuse_mixed_series, row_order
from ..tables.database import connect
from ..tables.table import SAMPLE_ROWS
from ..tables.text import is_utf8, open_bytes
from .json_document import as_lines
from .reader import FileReader


def _is_label(name: str, field: object) -> bool:
    return names.is_id(name) or (type(field) is str and number(field) is None)


class JsonLinesReader(FileReader):
    def inspect(self, resources: ExitStack) -> Order:
        self._decoder = Decoder(self.reading, live=False)
        self._progress = 0.0
        self._encoding = self.reading.encoding
        self._unfold_document(resources)
        lines = list(islice(self._lines(), SAMPLE_ROWS))
        sample: list[Fields] = []
        for line in lines:
            with suppress(Refused):
                sample += self._unpack(line)
        sample = [fields for fields in sample if fields]
        if self.reading.items and not sample:
            raise UsageError(f"its first lines have no field {self.reading.items!r}, which --items names.")
        if not sample or (2 * len(sample) < len(lines) and not self.reading.items):
            b"".join(lines[:9]).decode()  # the cause may be another encoding
            raise UsageError("it is not JSON; give an array of ticks, or one object or number on each line.")
        self._check_names(sample, whole_file=len(lines) < SAMPLE_ROWS)
        order = self._judge(sample)
        self._ordered = self._chunks() if order == "oldest first" else self._sorted(order, resources)
        resources.callback(self._ordered.close)
        return order

    def replay(self) -> Iterator[Batch]:
        for lines in self._ordered:
            for batch in self._decoder.decode(map(Message, lines, repeat(self.default_key))):
                batch.progress = self._progress
                yield batch

    def _unfold_document(self, resources: ExitStack) -> None:
        """A first line that is no message may be the start of one large or indented document."""
        first = next(self._lines(), b"").lstrip()
        try:
            self._unpack(first)
        except Refused:
            array = first.startswith(b"[") and not self.reading.items
            if first.startswith((b"[", b"{")) and (
                copy := as_lines(self.file, self._encoding, resources, array=array)
            ):
                self.file, self._encoding = copy, "utf-8"

    def _unpack(self, line: bytes) -> list[Fields]:
        return unpack(Message(line, self.default_key), self.reading)

    def _lines(self) -> Iterator[bytes]:
        for lines in self._chunks():
            yield from lines

    def _chunks(self) -> Generator[list[bytes]]:
        size = max(1, self.file.stat().st_size)
        with self.file.open("rb") as raw, open_bytes(raw, self.file) as stream:
            if not is_utf8(self._encoding):
                stream = pa.transcoding_input_stream(stream, self._encoding, "utf-8")
            for lines in split_lines(chain(iter(lambda: stream.read(CHUNK_BYTES), b""), [b""])):
                self._progress = raw.tell() / size
                yield lines

    def _check_names(self, sample: list[Fields], *, whole_file: bool) -> None:
        """Catch a misspelt option. A value or an input may first appear below the sample, though."""
        reading = self.reading
        fields = list(dict.fromkeys(chain.from_iterable(sample)))
        fields += [name.partition(".")[2] for name in fields if name.startswith(TELEGRAF_PARTS)]
        for option, name in (("--key", reading.key), ("--time", reading.time)):
            if name and name != names.NONE:
                names.require(option, name, fields)
        for option, wanted in (("--value", reading.values), ("--input", reading.inputs)):
            for name in wanted:
                leaf = name.rpartition(".")[2].encode().lower()
                if whole_file or not any(leaf in line.lower() for line in self._lines()):
                    names.require(option, name, fields)

    def _judge(self, sample: list[Fields]) -> Order:
        objects, ticks = [], []
        for fields in sample:
            with suppress(Refused):
                ticks.append(self._decoder.read(fields))
                objects.append(fields)
        keys, times = [tick.key for tick in ticks], [tick.time for tick in ticks]
        if self.reading.needs_times and ticks and all(time is None for time in times):
            raise UsageError("bars (--every, or a --horizon such as 2h) need times; name them with --time.")
        if objects and not self.reading.key and not any(keys):
            labels = {n: None for f in objects for n, v in f.items() if _is_label(n, v)}
            refuse_mixed_series({n: [str(fields.get(n, "")) for fields in objects] for n in labels}, times)
        return row_order(keys, times)

    def _sorted(self, order: Order, resources: ExitStack) -> Generator[list[bytes]]:
        """Through DuckDB, which spills a large sort to disk."""
        database = connect(resources)
        schema = pa.schema({"place": pa.int64(), "time": pa.float64(), "line": pa.binary()})
        rows = ({"place": n, "time": self._time(line), "line": line} for n, line in enumerate(self._lines()))
        chunks = (
            pa.RecordBatch.from_pylist(chunk, schema) for chunk in iter(lambda: [*islice(rows, 8192)], [])
        )
        database.execute("CREATE TABLE lines (place BIGINT, time DOUBLE, line BLOB)")
        count = 0
        for chunk in chunks:
            database.from_arrow(chunk).insert_into("lines")
            count += chunk.num_rows
        ties = "DESC" if order == "newest first" else "ASC"
        query = database.sql(f"SELECT line FROM lines ORDER BY time, place {ties}")
        done = 0
        for chunk in query.to_arrow_reader(8192):
            done += chunk.num_rows
            self._progress = done / count
            yield chunk["line"].to_pylist()

    def _time(self, line: bytes) -> float | None:
        try:
            time = self._decoder.read(self._unpack(line)[0]).time
        except (Refused, IndexError):
            return None
        return None if time is None else float(time)
