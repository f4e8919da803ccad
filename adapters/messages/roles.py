"""Decides which of a message's fields are its key, its time and its measurements.

Ids, such as `sensor_id`, tell apart the series that share a topic, and are known by their names. A source
that can remember has labels too, which only their values can show to do so: see `series`.
"""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from math import isfinite
from typing import Any, Literal

from msgspec import Struct

from stream_engine.engine.derived import as_operand
from stream_engine.engine.durations import DAY
from stream_engine.engine.limits import MAX_NAME_LENGTH
from stream_engine.engine.ports import Reading
from stream_engine.models.settings import MAX_CHANNELS

from .. import names
from .payloads import TIME_OF_DAY, Fields, Refused, moment, number, number_or_code

Ids = tuple[tuple[str, ...], ...]  # of each thing that a message names
Kind = Literal["device", "id", "name", "place"]
Labels = tuple[tuple[str, Kind, str], ...]  # the field, its kind and its value

_MOST_IDS = 8  # of one thing
_ID_ENDINGS = ("id", "uuid", "eui", "serial", "code", "name")  # the first that a thing has is used
_HARDWARE = {"mac", "macaddress", "imei", "deveui", "serial", "serialnumber", "serialno"}
_EQUIPMENT = {"dev", "node", "probe", "thing", "logger", "vehicle", "turbine", "inverter", "pump", "tank"}
_PLACES = {"site", "room", "location", "zone", "building", "plant", "channel"}
_SENDERS = _EQUIPMENT | {
    "device",
    "sensor",
    "station",
    "machine",
    "host",
    "meter",
    "site",
    "building",
    "plant",
}
_LABELS: dict[str, Kind] = {"id": "id"}
_LABELS |= dict.fromkeys(("name", "tag", "model", "product"), "name")
_LABELS |= dict.fromkeys(("room", "location", "zone", "channel"), "place")
_NEVER_MEASURED = {"device", "station", "node", "store", "sku", "site"}  # unlike `"sensor": 21`
_NOT_A_NAME = re.compile(
    r"[-+]?[\d.,]+(e[-+]?\d+)?( \S+|\s*[%°]\S*|[kmµ]?(wh?|v|a))?|[-+]?(nan|inf)"
    r"|on|off|ok|true|false|open|closed|(on|off)line|error|unknown|unavailable|none|null|n/a",
    re.IGNORECASE,
)
# Unlike a message's own id, which is a number, hexadecimal or random.
_GIVEN_NAME = re.compile(
    r"(?![a-fA-F]{5})[A-Z]?[a-z]{0,15}([-_ ][a-z]{2,15}){0,3}"
    r"|(?i:sensor|device|dev|node|meter|probe)[-_ ]?\w+"
)
_COMMON_LEVELS = {"up", "uplink", "event", "events", "state", "status", "data", "json", "telemetry", "tele"}
_COMMON_LEVELS |= {"sensor", "sensors", "reading", "readings", "measurement", "measurements", "metrics"}
_COMMON_LEVELS |= {"value", "values", "temp", "temperature", "humidity", "pressure", "power", "energy"}
_COMMON_LEVELS |= {"climate", "weather", "env", "trade", "trades", "ticker", "price", "quote", "quotes", ""}

_EVENT_FIELDS = frozenset(("alert", "status", "key", "seq", "message"))
_RECORD_FIELDS = {"key", "seq", "step", "level", "ready"}
# With one of these words, a date says when the message was measured or passed on, unlike `last_seen`.
_STAMP_WORDS = {"received", "recorded", "measured", "observed", "sampled", "captured", "collected", "logged"}
_STAMP_WORDS |= {"published", "reported", "sent", "ingested"}
_LARGEST_COUNTER = 2**32
_LONGEST_DELAY, _LARGEST_LEAD = 30 * DAY, DAY  # of a measurement's time, against its message's stamp
TELEGRAF_PARTS = ("fields.", "tags.")


def id_fields(fields: Iterable[str]) -> list[list[str]]:
    """For each thing that is named, such as a device or a store, its fields with the best first."""
    ranked = sorted((*found, name) for name in fields if (found := _thing(name)))
    things: dict[str, list[str]] = {}
    for thing, _, name in ranked:
        things.setdefault(thing, []).append(name)
    return [thing[:_MOST_IDS] for thing in things.values()]


def ids_in(fields: Fields, things: list[list[str]]) -> Ids:
    """Each thing's ids, in the order of `id_fields`."""
    ids: Ids = ()
    for thing in things:
        own: tuple[str, ...] = ()
        for name in thing:
            if text := as_id(name, fields[name]):
                own += (text,)
        if own:
            ids += (own,)
    return ids


def as_id(name: str, field: Any) -> str | None:
    if type(field) is str:
        return _as_id(name, field[: MAX_NAME_LENGTH + 1])
    if type(field) is float and field.is_integer():
        field = int(field)
    return _as_id(name, str(field)[: MAX_NAME_LENGTH + 1]) if type(field) is int else None


def label_kinds(*, in_topics: bool) -> dict[str, Kind]:
    """By name, in the order that they take in a key. With no topic, a device's name is the better key."""
    senders: dict[str, Kind] = dict.fromkeys(sorted(_SENDERS), "device")
    return senders | _LABELS if in_topics else _LABELS


def labels_in(fields: Fields, kinds: list[tuple[str, Kind]]) -> Labels:
    labels: Labels = ()
    for name, kind in kinds:
        field = fields[name]
        if kind == "id":  # unless it is a name, and so an id already
            own = type(field) is int or (type(field) is str and not _GIVEN_NAME.fullmatch(field[:100]))
            text = str(field)[: MAX_NAME_LENGTH + 1] if own else None
        elif kind == "name":
            text = field[: MAX_NAME_LENGTH + 1] if type(field) is str else None
            text = None if text and _NOT_A_NAME.fullmatch(text) else text
        else:
            text = as_id(name, field)
        if text:
            labels += ((name, kind, text),)
    return labels


def key_for(topic: str | None, ids: Ids) -> str:
    """The topic, if the source has topics, and then an id of each thing that it does not name already."""
    if not topic:
        return "/".join(own[0] for own in ids)
    named = _named_by(topic[: MAX_NAME_LENGTH + 1])
    return "/".join([topic, *(own[0] for own in ids if named.isdisjoint(map(_spelling, own)))])


@lru_cache(maxsize=4096)
def _thing(name: str) -> tuple[str, tuple[int, int]] | None:
    """What the field names, and its rank among the fields that name the same."""
    depth, words, leaf = name.count("."), names.words(name), names.words(name.rpartition(".")[2])
    if words in (("id",), ("unique", "id")):
        return "device", (len(_ID_ENDINGS) + 1, 0)
    if ("".join(leaf) in _HARDWARE and not depth) or "".join(leaf) == "deveui":
        return "device", (1, depth)
    for rank, ending in enumerate(_ID_ENDINGS):
        thing = (
            words[-2] if words[-1:] == (ending,) and len(words) > 1 else "".join(leaf).removesuffix(ending)
        )
        if words and words[-1].endswith(ending) and _is_thing(thing):
            return "device" if thing == "dev" else thing, (rank, depth)
    return (leaf[0], (len(_ID_ENDINGS), depth)) if len(leaf) == 1 and _is_thing(leaf[0]) else None


def _is_thing(word: str) -> bool:
    return (
        word in _EQUIPMENT
        or word in _PLACES
        or (names.names_a_series(word) and word not in ("key", "unique"))
    )


@lru_cache(maxsize=1 << 14)
def _as_id(name: str, text: str) -> str | None:
    words = names.words(name)
    if words in (("id",), ("unique", "id")):
        return text if _GIVEN_NAME.fullmatch(text) else None
    may_be_reading = _is_thing(words[-1]) and not words[-1].endswith(_ID_ENDINGS)
    if may_be_reading and _NOT_A_NAME.fullmatch(text):
        return text if words[-1] in _NEVER_MEASURED and text.isdecimal() else None
    return text


@lru_cache(maxsize=1 << 14)
def _named_by(topic: str) -> frozenset[str]:
    """Of each form of id only the last level, so that sensors 1 and 2 on `site/1/floor/2` stay apart."""
    levels = (level for level in topic.split("/") if level.casefold() not in _COMMON_LEVELS)
    by_form = {(level.isdecimal(), any(map(str.isdecimal, level))): level for level in levels}
    return frozenset(map(_spelling, [topic, *by_form.values()]))


def _spelling(text: str) -> str:
    """A topic may have `btcusd` for `BTC-USD`, or an address without its colons."""
    return re.sub("[-:_ ]", "", text.casefold()) if len(text) > 5 else text


class Tick(Struct, gc=False):
    """The key, the time and the numbers that one object holds."""

    key: str | None
    time_field: str | None
    time: int | float | None
    numbers: dict[str, float]
    ids: Ids = ()  # with no key, these tell its series from others on its topic
    labels: Labels = ()  # and these may


class Shape:
    """The roles in every message that has these field names."""

    def __init__(
        self,
        fields: tuple[str, ...],
        reading: Reading,
        distrusts_local: bool,
        found_keys: tuple[str, ...] = (),
        kinds: Mapping[str, Kind] = {},
    ) -> None:
        if _RECORD_FIELDS.issubset(fields):
            raise Refused("a forecast record, which is never learnt")
        if _EVENT_FIELDS.issubset(fields):
            raise Refused("an alert's event, which is never learnt")
        self._time_format, self._distrusts_local = reading.time_format, distrusts_local
        keys = [_role("--key", name, fields) for name in reading.keys]
        chosen = _present((*reading.values, *reading.inputs, *filter(None, [reading.time])), fields)
        operands = _present(reading.operands, fields)
        fields = tuple(name for name in fields if name in chosen or not _is_ignored(name, reading.ignored))
        usual = [name for name in found_keys if name in fields] or filter(None, [names.find("key", fields)])
        self.keys = [name for name in keys if name is not None] if keys else list(usual)
        free = [] if keys or self.keys else [name for name in fields if name not in chosen]
        spelt = {name.casefold(): name for name in free}
        self.labels = [(spelt[label], kind) for label, kind in kinds.items() if label in spelt]
        watched = {name for name, kind in self.labels if kind != "id"}
        self.things = id_fields(name for name in free if name not in watched)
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
        extra = {field: as_operand(name) for field, name in operands.items() if field not in self._channels}
        self.columns = self._channels | extra | inputs  # by field
        self.named = {*chosen, *operands}
        self.doubtful = [
            name for name in rest if name != self.time and (names.may_be_clock(name) or name == self.stamp)
        ]
        self.numbered_things = [name for thing in id_fields(free) for name in thing if name in self._channels]

    def read(self, fields: Fields) -> Tick:
        time_field, time = None, None
        if self.time is not None and fields[self.time] is not None:
            time_field = self.time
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
            if type(value) is not float:
                value = number_or_code(value) if field in self.named else number(value)
            if value is not None and isfinite(value):
                numbers[name] = value

        for name in self.numbered_things:
            if name in numbers and as_id(name, fields[name]):
                del numbers[name]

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
            ids = ids_in(fields, self.things) if self.things else ()
            labels = labels_in(fields, self.labels) if self.labels else ()
            return Tick(None, time_field, time, numbers, ids, labels)
        key = fields[self.keys[0]]
        if type(key) is not str or len(self.keys) > 1:
            key = _joined([fields[name] for name in self.keys])
        return Tick(key, time_field, time, numbers)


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
