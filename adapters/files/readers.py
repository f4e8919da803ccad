"""Reads one file of any format as batches, and names it in each error."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain, groupby, islice, repeat
from pathlib import Path

import duckdb
import pyarrow as pa
from msgspec.structs import replace

from stream_engine.engine.batch import Batch, Remarks
from stream_engine.engine.limits import MAX_MESSAGE_BYTES
from stream_engine.engine.ports import Reading
from stream_engine.errors import StreamEngineError, UsageError

from .. import names
from ..formats.influx import OPENING
from ..messages.decoder import Decoder, Message
from ..messages.dialects import is_comment, is_line_protocol
from ..messages.payloads import CHUNK_BYTES, Fields, Refused, moment, parse, split_lines
from ..messages.roles import TELEGRAF_PARTS, Tick
from ..messages.table_times import time_column
from ..messages.unpacking import MAX_TICKS, Unpacker
from ..tables.database import connect, scratch_folder
from ..tables.keys import Moment, Order, keys_in_sample, row_order
from ..tables.layout import is_utf8, open_bytes, open_text
from ..tables.plan import about_keys, make_plan
from ..tables.query import read_batches
from ..tables.table import SAMPLE_ROWS, Column, Table
from ..times import day_in_name
from .json_document import unfold
from .paths import JSON_LINES, LINE_PROTOCOL, PARQUET, WORKBOOKS, format_of, is_archive, unpack
from .spool import BY_TIME, BY_TIME_FROM_THE_END, Spool

ReadFile = Callable[[Path, str, Reading], Generator[Batch]]

_SPREAD_LINES = 10 * SAMPLE_ROWS


class FileReader(ABC):
    """What the reader of each format does with one file."""

    def __init__(self, path: Path, default_key: str, reading: Reading) -> None:
        self.file = path
        self.default_key = default_key
        self.reading = reading
        self.remarks = Remarks()

    @abstractmethod
    def inspect(self, resources: ExitStack) -> Order:
        """Decide how to read the file. The text of a `UsageError` follows "Cannot read FILE:"."""

    @abstractmethod
    def replay(self) -> Iterator[Batch]:
        """The file's ticks, oldest first."""


def read_file(
    path: Path, default_key: str, reading: Reading, original: Path | None = None
) -> Generator[Batch]:
    """The first batch has no ticks: it says what was decided. The ticks follow, oldest first."""
    with explained(repr(str(original or path)), reading), ExitStack() as resources:
        format_of(path)
        reading = replace(reading, day=day_in_name(original or path))
        if is_archive(path):
            path = unpack(path, scratch_folder(resources))
        reader = _reader(path, default_key, reading)
        if (order := reader.inspect(resources)) != "oldest first":
            reader.remarks.note("order", f"The rows are {order}, so they are replayed by time.")
        yield Batch(remarks=reader.remarks, progress=0.0)
        yield from reader.replay()


def _reader(path: Path, default_key: str, reading: Reading) -> FileReader:
    suffix = format_of(path)
    if suffix in JSON_LINES | LINE_PROTOCOL or _holds_points(path, reading):
        return JsonLinesReader(path, default_key, reading)
    return TableReader(path, default_key, reading, parquet=suffix in PARQUET)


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


class TableReader(FileReader):
    """Reads a CSV, TSV or Parquet file, or a workbook."""

    def __init__(self, path: Path, default_key: str, reading: Reading, *, parquet: bool) -> None:
        super().__init__(path, default_key, reading)
        self._parquet = parquet

    def inspect(self, resources: ExitStack) -> Order:
        file, reading = self.file, self.reading
        if format_of(file) in WORKBOOKS:
            from ..tables.workbook import as_text

            file = as_text(file, reading, scratch_folder(resources) / "sheets", self.remarks)
            reading = replace(reading, encoding="utf-8")
        self._table = table = Table(file, reading, resources, parquet=self._parquet)
        self._plan = plan = make_plan(table, self.reading)
        keys = [repr(column.name) for column in plan.keys]
        taken = names.describe(
            key=f"column{'s' * (len(keys) > 1)} {' / '.join(keys)}" if keys else repr(self.default_key),
            time=plan.time.describe() if plan.time else "none",
            channels=[column.name for column in plan.channels],
            inputs=[column.name for column in plan.inputs],
        )
        self.remarks.note("columns", taken)
        if units := [f"{c.name!r} in {c.unit}" for c in (*plan.channels, *plan.inputs) if c.unit]:
            self.remarks.note("units", f"Units: {', '.join(units)}.")
        self.remarks.add(table.remarks)
        if plan.order != "oldest first":
            self._spool = Spool(resources)
        return plan.order

    def replay(self) -> Iterator[Batch]:
        batches = read_batches(self._table, self._plan, self.default_key, self.reading)
        if self._plan.order == "oldest first":
            yield from batches
            return
        for batch in batches:
            self._spool.add(batch)
            yield Batch(remarks=batch.remarks, progress=0.0)
        order = BY_TIME_FROM_THE_END if self._plan.order == "newest first" else BY_TIME
        yield from self._spool.batches(order, self.reading.batch_values, {0: {}})


def _by_time(rows: Iterator[tuple[float | None, bytes]]) -> Iterator[bytes]:
    """The lines of one time as one message, so that the fields of a point become one tick."""
    for time, group in groupby(rows, key=lambda row: row[0]):
        lines: list[bytes] = []
        size = 0
        for _, line in group:
            size += len(line) + 1
            if lines and (time is None or size > MAX_MESSAGE_BYTES or len(lines) == MAX_TICKS):
                yield b"\n".join(lines)
                lines, size = [], len(line) + 1
            lines.append(line)
        yield b"\n".join(lines)


class JsonLinesReader(FileReader):
    """Reads JSON or line protocol. Each line is a message, read just as it would be from a broker."""

    def inspect(self, resources: ExitStack) -> Order:
        self._progress = 0.0
        self._encoding = self.reading.encoding
        self._unpacker = Unpacker(self.reading)
        self._unfold_document(resources)
        lines = list(islice((line for line in self._lines() if not is_comment(line)), SAMPLE_ROWS))
        self._points = is_line_protocol(b"\n".join(lines[:20]))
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
        # Points may come in any order, and a database's export has all of one field before the next.
        as_read = order == "oldest first" and not self._points
        self._ordered = self._chunks() if as_read else self._sorted(order, resources)
        resources.callback(self._ordered.close)
        return order

    def replay(self) -> Iterator[Batch]:
        for lines in self._ordered:
            for batch in self._decoder.decode(map(Message, lines, repeat(self.default_key))):
                batch.progress = self._progress
                yield batch

    def _unfold_document(self, resources: ExitStack) -> None:
        """A file's only line, or a first line that is no message, may be one large or indented document."""
        first, *others = [*islice(self._lines(), 2)] or [b""]
        if not first.lstrip().startswith((b"[", b"{")):
            return
        with suppress(Refused):
            if others and parse(first) is not None:
                return
        if found := unfold(self.file, first.lstrip()[:1], self.default_key, self.reading, resources):
            (self.file, self.reading), self._encoding = found, "utf-8"
            self._unpacker = Unpacker(self.reading)

    def _unpack(self, line: bytes) -> list[Fields]:
        return self._unpacker.unpack(Message(line, self.default_key))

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
        fields = list(dict.fromkeys(chain.from_iterable(sample)))
        fields += [name.partition(".")[2] for name in fields if name.startswith(TELEGRAF_PARTS)]
        self.reading = reading = self.reading.settled(lambda name: names.find(name, fields))
        for option, name in (*(("--key", key) for key in reading.keys), ("--time", reading.time)):
            if name and name != names.NONE:
                names.require(option, name, fields)
        for option, wanted in (
            ("--value", reading.values),
            (reading.input_option, reading.inputs + reading.operands),
        ):
            for name in wanted:
                leaf = name.rpartition(".")[2].encode().lower()
                if whole_file or not any(leaf in line.lower() for line in self._lines()):
                    names.require(option, name, fields)

    def _judge(self, sample: list[Fields]) -> Order:
        self._decoder = Decoder(self.reading, live=False)
        objects, ticks = [], []
        for fields in sample:
            with suppress(Refused):
                ticks.append(self._decoder.read(fields))
                objects.append(fields)
        keys, times = [tick.key or tick.ids for tick in ticks], [tick.time for tick in ticks]
        if ticks and all(time is None for time in times):
            if not self.reading.time and (time := self._other_time(objects, keys)):
                self.reading = replace(self.reading, time=time)
                return self._judge(sample)
            if self.reading.needs_times:
                raise UsageError(
                    "bars (--every, or a --horizon such as 2h) need times; name them with --time."
                )
        if objects and not self.reading.keys and not any(tick.key for tick in ticks):
            if found := self._find_keys(objects, ticks):
                self.remarks.note("keys", about_keys(found, taken=True))
                self._decoder = Decoder(self.reading, live=False, found_keys=tuple(c.name for c in found))
                keys = [self._decoder.read(fields).key or () for fields in objects]
            elif len(distinct := {tick.ids for tick in ticks} - {()}) == 1:
                self._decoder.series.sole_ids = distinct.pop()
        return row_order(keys, times)

    def _find_keys(self, objects: list[Fields], ticks: list[Tick]) -> list[Column]:
        """As in a table. A file sorted by series may show only the first in its sample."""
        reading, time = self.reading, ticks[0].time_field
        chosen = {names.find(name, list(objects[0])) for name in (*reading.values, *reading.inputs)}
        free = [
            name
            for name, field in objects[0].items()
            if name != time and name not in chosen and type(field) is not list
            if not names.is_ignored(name, reading.ignored)
        ]

        def found_in(rows: list[Fields], times: list[Moment]) -> list[Column]:
            cells = (["" if (cell := row.get(name)) is None else str(cell) for row in rows] for name in free)
            return keys_in_sample([*map(Column, free, range(len(free)), cells, repeat(False))], times)

        found = found_in(objects[:SAMPLE_ROWS], [tick.time for tick in ticks[:SAMPLE_ROWS]])
        labels = [n for n in free if type(objects[0][n]) is str or names.is_id(n) or names.names_a_series(n)]
        steady = any(all(row.get(name) == objects[0][name] for row in objects) for name in labels)
        if len(objects) < SAMPLE_ROWS // 2 or not steady:
            return found
        rows, times = [], []
        for line in self._spread({str(row.get(time)).encode() for row in objects[:10]} if time else set()):
            with suppress(Refused):
                for fields in self._unpack(line):
                    times.append(self._decoder.read(fields).time)
                    rows.append(fields)
        return (found_in(rows[:_SPREAD_LINES], times[:_SPREAD_LINES]) if rows else []) or found

    def _spread(self, times: set[bytes]) -> list[bytes]:
        """The lines of these times from anywhere in the file, and a few of any time."""
        same: list[bytes] = []
        others: list[bytes] = []
        for lines in self._chunks():
            text = b"\n".join(lines)
            if len(same) < _SPREAD_LINES and (present := [time for time in times if time in text]):
                same += filter(re.compile(b"|".join(map(re.escape, present))).search, lines)
            others += lines[:2] + lines[-2:]
        taken = set(same)
        return [line for line in others[:: 1 + len(others) // 200] if line not in taken] + same

    def _other_time(self, objects: list[Fields], keys: Sequence[object]) -> str | None:
        """A field such as `created_at`, which a whole file can show to move with its rows."""
        everywhere = set(objects[0]).intersection(*objects) - {*self.reading.values, *self.reading.inputs}
        samples = {
            name: [fields[name] for fields in objects[:50]]
            for name in objects[0]
            if name in everywhere and not names.is_ignored(name, self.reading.ignored)
        }
        if (time := time_column(samples, self.reading)) is None:
            return None
        moments = {(key, str(fields[time])) for key, fields in zip(keys, objects, strict=True)}
        return time if len(moments) > max(len(set(keys)), len(objects) // 50) else None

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
        query = database.sql(f"SELECT time, line FROM lines ORDER BY time, place {ties}")
        rest = (
            row
            for chunk in query.to_arrow_reader(8192)
            for row in zip(*chunk.to_pydict().values(), strict=True)
        )
        messages = _by_time(rest) if self._points else (line for _, line in rest)
        done = 0
        while lines := list(islice(messages, 8192)):
            done += sum(line.count(b"\n") + 1 for line in lines)
            self._progress = done / count
            yield lines

    def _time(self, line: bytes) -> float | None:
        start, _, last = line.rpartition(b" ")
        try:
            if self._points and start and last.isdigit() and not (self.reading.time or OPENING.match(line)):
                time = moment(
                    int(last[:30]), self.reading.time_format
                )  # ten times sooner than the whole point
            else:
                time = self._decoder.read(self._unpack(line)[0]).time
        except (Refused, IndexError):
            return None
        return None if time is None else float(time)
