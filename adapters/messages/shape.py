"""Decides which of a message's fields are its key, its time and its measurements."""

from math import isfinite

from msgspec import Struct

from stream_engine.engine.durations import DAY
from stream_engine.engine.limits import MAX_NAME_LENGTH
from stream_engine.engine.ports import Reading
from stream_engine.models.settings import MAX_CHANNELS

from .. import names
from .fields import Fields, Refused
from .series import Ids, as_id, id_fields, ids_in
from .values import TIME_OF_DAY, moment, number

_RECORD_FIELDS = {"key", "seq", "step", "level", "ready"}
# With one of these words, a date says when the message was measured or passed on, unlike `last_seen`.
_STAMP_WORDS = {"received", "recorded", "measured", "observed", "sampled", "captured", "collected", "logged"}
_STAMP_WORDS |= {"published", "reported", "sent", "ingested"}
_LARGEST_COUNTER = 2**32
_LONGEST_DELAY, _LARGEST_LEAD = 30 * DAY, DAY  # of a measurement's time, against its message's stamp
TELEGRAF_PARTS = ("fields.", "tags.")


class Tick(Struct, gc=False):
    key: str | None
    time_field: str | None
    time: int | float | None
    numbers: dict[str, float]
    ids: Ids = ()  # with no key, these tell its series from others on its topic


class Shape:
    """The roles in every message that has these field names."""

    def __init__(
        self,
        fields: tuple[str, ...],
        reading: Reading,
        distrusts_local: bool,
        found_keys: tuple[str, ...] = (),
    ) -> None:
        if _RECORD_FIELDS.issubset(fields):
            raise Refused("a forecast record, which is never learnt")
        self._time_format, self._distrusts_local = reading.time_format, distrusts_local
        keys = [_role("--key", name, fields) for name in reading.keys]
        chosen = _present((*reading.values, *reading.inputs, *filter(None, [reading.time])), fields)
        fields = tuple(name for name in fields if name in chosen or not _is_ignored(name, reading.ignored))
        usual = [name for name in found_keys if name in fields] or filter(None, [names.find("key", fields)])
        self.keys = [name for name in keys if name is not None] if keys else list(usual)
        self.things = [] if keys or self.keys else id_fields(name for name in fields if name not in chosen)
        if reading.time:
            self.time = _role("--time", reading.time, fields)
        else:
            clocks = (name for name in fields if names.is_clock(name) and name not in self.keys)
            self.time = min(clocks, key=_clock_rank, default=None)
        depth = MAX_NAME_LENGTH if self.time is None else self.time.count(".")
        stamps = (n for n in fields if n != self.time and n.count(".") <= depth and _is_stamp(n))
        self.stamp = None if reading.time else min(stamps, key=_clock_rank, default=None)

        inputs = _present(reading.inputs, fields)
        self._seeks_time = not reading.time
        if reading.values:
            self._channels = _present(reading.values, fields)
            rest = [name for name in fields if name not in self._channels]
        else:
            taken = {*self.keys, self.time, *inputs}
            rest = [name for name in _measurements(fields) if name not in taken]
            self._channels = {name: name for name in names.without_rest_of_bar(rest)}
        self.columns = self._channels | inputs  # by field
        self.doubtful = [
            name for name in rest if name != self.time and (names.may_be_clock(name) or name == self.stamp)
        ]
        self.numbered_things = [name for thing in self.things for name in thing if name in self._channels]

    def read(self, fields: Fields) -> Tick:
        time_field, time = self.time, None
        if time_field is not None and fields[time_field] is not None:
            time = moment(given := fields[time_field], self._time_format)
            if time is None and not (self._distrusts_local and TIME_OF_DAY.fullmatch(str(given))):
                raise Refused("unreadable time; set --time-format, or --time none")
        if self.stamp is not None:
            stamp = moment(fields[self.stamp], self._time_format)
            if isinstance(stamp, int) and (
                time is None or _is_counter(fields[time_field or ""], time, stamp)
            ):
                time_field, time = self.stamp, stamp
        numbers = {}
        for field, name in self.columns.items():
            value = fields[field]
            if (type(value) is float or (value := number(value)) is not None) and isfinite(value):
                numbers[name] = value

        ids = self._ids(fields, numbers) if self.things else ()

        dates = set()
        for name in self.doubtful:
            if isinstance(date := moment(fields[name]), int):
                dates.add(name)
                if name in self._channels:
                    numbers.pop(name, None)
                # `last_seen` and `created_at` are clocks, but need not be the time of the measurement.
                if time is None and self._seeks_time and {"t", "time", "timestamp"} & {*names.words(name)}:
                    time_field, time = name, date
        if not numbers and not any(_is_missing(fields[name]) for name in self._channels if name not in dates):
            raise Refused("no number to forecast")
        if len(numbers) > MAX_CHANNELS:
            raise Refused(f"more than {MAX_CHANNELS} numbers; choose some with --value")

        if not self.keys:
            return Tick(None, time_field, time, numbers, ids)
        key = fields[self.keys[0]]
        if type(key) is not str or len(self.keys) > 1:
            key = _joined([fields[name] for name in self.keys])
        return Tick(key, time_field, time, numbers)

    def _ids(self, fields: Fields, numbers: dict[str, float]) -> Ids:
        """A number that is one of them is taken out of `numbers`."""
        for name in self.numbered_things:
            if name in numbers and as_id(name, fields[name]):
                del numbers[name]
        return ids_in(fields, self.things)


def _joined(parts: list[object]) -> str | None:
    if list in map(type, parts):
        raise Refused("the key is an array")
    return None if parts == [None] else "/".join("" if part is None else str(part) for part in parts)


def _is_stamp(name: str) -> bool:
    """Whether a date under this name is the time of the message."""
    words = names.words(name)
    if names.is_clock(name):
        return words[-1] != "date"
    return words == ("ds",) or (names.may_be_clock(name) and not _STAMP_WORDS.isdisjoint(words[-3:]))


def _is_counter(field: object, time: int | float, stamp: int) -> bool:
    """An uptime or a radio's counter is often called `timestamp`, and may pass for seconds since 1970."""
    if (count := number(field)) is None:
        return False
    if type(time) is float:
        return True
    return count < _LARGEST_COUNTER and not -_LARGEST_LEAD < stamp - time < _LONGEST_DELAY


def _is_ignored(name: str, ignored: tuple[str, ...]) -> bool:
    spellings = {name, *(name.removeprefix(part) for part in TELEGRAF_PARTS)} if ignored else ()
    return any(names.is_ignored(spelling, ignored) for spelling in spellings)


def _is_missing(field: object) -> bool:
    return field is None or number(field) is not None


def _measurements(fields: tuple[str, ...]) -> list[str]:
    if "name" in fields and any(name.startswith("fields.") for name in fields):
        fields = tuple(name for name in fields if not name.startswith("tags."))  # Telegraf's labels
    return [name for name in fields if len(name) <= MAX_NAME_LENGTH and not names.is_bookkeeping(name)]


def _clock_rank(name: str) -> tuple[int, bool]:
    """The outermost clock, and a time rather than a date."""
    return name.count("."), names.words(name) == ("date",)


def _find(wanted: str, fields: tuple[str, ...]) -> str | None:
    found = (names.find(part + wanted, fields) for part in ("", *TELEGRAF_PARTS))
    return next((name for name in found if name is not None), None)


def _role(option: str, wanted: str, fields: tuple[str, ...]) -> str | None:
    if (name := _find(wanted, fields)) is None and wanted != names.NONE:
        raise Refused(f"no field {wanted!r}, which {option} names")
    return name


def _present(wanted: tuple[str, ...], fields: tuple[str, ...]) -> dict[str, str]:
    """Field: channel. A channel is spelt as the user did, so that letter case cannot split it in two."""
    return {field: name for name in wanted if (field := _find(name, fields)) is not None}
