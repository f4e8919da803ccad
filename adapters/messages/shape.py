"""Decides which of a message's fields are its key, its time and its measurements."""

import math

from msgspec import Struct

from stream_engine.engine.limits import MAX_NAME_LENGTH
from stream_engine.engine.ports import Reading
from stream_engine.models.settings import MAX_CHANNELS

from .. import names
from .fields import Fields, Refused, moment, number

_RECORD_FIELDS = {"key", "seq", "step", "level", "ready"}


class Tick(Struct, gc=False):
    key: str | None
    time_field: str | None
    time: int | float | None
    numbers: dict[str, float]


class Shape:
    """The roles in every message that has these field names."""

    def __init__(self, fields: tuple[str, ...], reading: Reading) -> None:
        if _RECORD_FIELDS.issubset(fields):
            raise Refused("a forecast record, which is never learnt")
        self._time_format = reading.time_format
        self.key = _role("--key", reading.key, fields) if reading.key else names.find("key", fields)
        if reading.time:
            self._time = _role("--time", reading.time, fields)
        else:
            clocks = (name for name in fields if names.is_clock(name) and name != self.key)
            self._time = min(clocks, key=_clock_rank, default=None)

        self._inputs = _present(reading.inputs, fields)
        self._seeks_time = not reading.time
        if reading.values:
            self._channels = _present(reading.values, fields)
            rest = [name for name in fields if name not in self._channels]
        else:
            rest = [
                name for name in fields if not names.is_bookkeeping(name) and len(name) <= MAX_NAME_LENGTH
            ]
            rest = [name for name in rest if name not in (self.key, self._time, *self._inputs)]
            self._channels = {name: name for name in names.without_rest_of_bar(rest)}
        self._doubtful = [name for name in rest if names.may_be_clock(name)]

    def read(self, fields: Fields) -> Tick:
        time_field, time, channels = self._time, None, self._channels
        if time_field is not None and fields[time_field] is not None:
            time = moment(fields[time_field], self._time_format)
            if time is None:
                raise Refused("unreadable time; set --time-format, or --time none")
        for name in self._doubtful:
            if type(date := moment(fields[name])) is int:
                channels = {field: channel for field, channel in channels.items() if field != name}
                # `last_seen` and `created_at` are clocks, but need not be the time of the measurement.
                if time is None and self._seeks_time and {"t", "time", "timestamp"} & {*names.words(name)}:
                    time_field, time = name, date

        numbers = {}
        for group in (channels, self._inputs):
            for field, name in group.items():
                if (value := number(fields[field])) is not None and math.isfinite(value):
                    numbers[name] = value
        if not numbers and not any(fields[f] is None or number(fields[f]) is not None for f in channels):
            raise Refused("no number to forecast")
        if len(numbers) > MAX_CHANNELS:
            raise Refused(f"more than {MAX_CHANNELS} numbers; choose some with --value")
        return Tick(self._key(fields), time_field, time, numbers)

    def _key(self, fields: Fields) -> str | None:
        key = None if self.key is None else fields[self.key]
        if key is None or type(key) is str:
            return key
        if type(key) is list:
            raise Refused("the key is an array")
        return str(key)


def _clock_rank(name: str) -> tuple[int, bool]:
    """The outermost clock, and a time rather than a date."""
    return name.count("."), names.words(name) == ("date",)


def _role(option: str, wanted: str, fields: tuple[str, ...]) -> str | None:
    if (name := names.find(wanted, fields)) is None and wanted != names.NONE:
        raise Refused(f"no field {wanted!r}, which {option} names")
    return name


def _present(wanted: tuple[str, ...], fields: tuple[str, ...]) -> dict[str, str]:
    """Field: channel. A channel is spelt as the user did, so that letter case cannot split it in two."""
    return {field: name for name in wanted if (field := names.find(name, fields)) is not None}
