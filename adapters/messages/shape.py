"""Decides which of a message's fields are its key, its time and its measurements."""

import re
from math import isfinite

from msgspec import Struct

from stream_engine.engine.limits import MAX_NAME_LENGTH
from stream_engine.engine.ports import Reading
from stream_engine.models.settings import MAX_CHANNELS

from .. import names
from .fields import Fields, Refused
from .values import moment, number

_RECORD_FIELDS = {"key", "seq", "step", "level", "ready"}
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d(:\d\d(\.\d+)?)?")  # has no zone, nor even a date
TELEGRAF_PARTS = ("fields.", "tags.")


class Tick(Struct, gc=False):
    key: str | None
    time_field: str | None
    time: int | float | None
    numbers: dict[str, float]


class Shape:
    """The roles in every message that has these field names."""

    def __init__(self, fields: tuple[str, ...], reading: Reading, distrusts_local: bool) -> None:
        if _RECORD_FIELDS.issubset(fields):
            raise Refused("a forecast record, which is never learnt")
        self._time_format, self._distrusts_local = reading.time_format, distrusts_local
        self.key = _role("--key", reading.key, fields) if reading.key else names.find("key", fields)
        if reading.time:
            self.time = _role("--time", reading.time, fields)
        else:
            clocks = (name for name in fields if names.is_clock(name) and name != self.key)
            self.time = min(clocks, key=_clock_rank, default=None)

        inputs = _present(reading.inputs, fields)
        self._seeks_time = not reading.time
        if reading.values:
            self._channels = _present(reading.values, fields)
            rest = [name for name in fields if name not in self._channels]
        else:
            taken = {self.key, self.time, *inputs}
            rest = [name for name in _measurements(fields) if name not in taken]
            self._channels = {name: name for name in names.without_rest_of_bar(rest)}
        self.columns = self._channels | inputs  # by field
        self.doubtful = [name for name in rest if name != self.time and names.may_be_clock(name)]

    def read(self, fields: Fields) -> Tick:
        time_field, time = self.time, None
        if time_field is not None and fields[time_field] is not None:
            time = moment(given := fields[time_field], self._time_format)
            if time is None and not (self._distrusts_local and _TIME_OF_DAY.fullmatch(str(given))):
                raise Refused("unreadable time; set --time-format, or --time none")
        numbers = {}
        for field, name in self.columns.items():
            value = fields[field]
            if (type(value) is float or (value := number(value)) is not None) and isfinite(value):
                numbers[name] = value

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

        key = None if self.key is None else fields[self.key]
        if type(key) is list:
            raise Refused("the key is an array")
        return Tick(key if key is None else str(key), time_field, time, numbers)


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
