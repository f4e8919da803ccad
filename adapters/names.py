"""What a column's or field's name says about it. Files and messages share these rules."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import lru_cache

from stream_engine.errors import UsageError, quoted

NONE = "none"  # as --key or --time: there is no such column
# What these words count as, in a column that the user has named. A trade's side is its taker's.
SIDES = {"buy": 1, "sell": -1}
CODES = SIDES | {"b": 1, "s": -1, "true": 1, "false": 0}

_CLOCKS = {"time", "timestamp", "datetime", "date", "ts", "epoch", "datum", "zeit", "zeitstempel"}
_CLOCK_WORDS = _CLOCKS | {"t", "at", "seen", "unix", "utc", "created", "updated", "year", "day", "step"}
_CALENDAR = {"year", "month", "day", "hour", "minute", "weekday"}
_SPANS = _CALENDAR | {"quarter", "qtr", "week", "period", "interval", "slot", "block", "season", "shift"}
_SPANS |= {"mo", "hours", "hr", "hh", "he", "h", "stunde", "hora", "heure"}
_SPANS |= {"min", "second", "sec", "ms", "msec", "millis"}
_ROW_NUMBERS = {"", "index", "idx", "row", "rownames", "no", "nr"}
_ROW_NUMBERS |= {"unnamed0", "indexlevel0", "table"}  # from pandas and InfluxDB
_COUNTER = re.compile(
    r"seq(uence)?|f(rame)?(cnt|count|counter)(up|down)?|(up|down)link(cnt|count|counter)"
    r"|(row|rec|record|sample|scan|frame|seq|sequence|msg|message|packet|pkt)(no|nr|num|number|idx|index|counter)"
)
_COUNTING_WORDS = {"n", "i", "k", "no", "nr", "num", "number", "count", "counter", "cnt", "index", "idx"}
_COUNTING_WORDS |= {"row", "line", "rec", "record", "sample", "scan", "frame", "packet", "obs", "observation"}
_ABOUT_THE_LINK = {"linkquality", "fport"}  # from Zigbee2MQTT and LoRaWAN
_IDS = {"id", "uuid", "serial", "addr", "eui"}
_SERIES = {"key", "series", "symbol", "ticker", "stock", "instrument", "pair", "product", "stream"}
_SERIES |= {"sensor", "device", "station", "machine", "host", "topic", "metric", "entity", "unique"}
_SERIES |= {"asset", "coin", "meter", "sku", "store", "item"}


@lru_cache(maxsize=4096)
def words(name: str) -> tuple[str, ...]:
    """'<AdjClose> (USD)' gives adj, close, usd."""
    return tuple(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()))


def bare(name: str) -> str:
    """The name without its parents, unit, case or punctuation."""
    return "".join(words(re.sub(r"\s*[(\[].*", "", name).rpartition(".")[2]))


def is_clock(name: str) -> bool:
    return bare(name) in _CLOCKS


def may_be_clock(name: str) -> bool:
    """Only the values can tell: `open_time` is a clock, and `response_time` a measurement."""
    return is_clock(name) or not _CLOCK_WORDS.isdisjoint(words(name))


def is_id(name: str) -> bool:
    return not _IDS.isdisjoint(words(name)[-1:])


def is_bookkeeping(name: str) -> bool:
    """An id, a counter, a piece of a clock or a device's upkeep: a number, but not a measurement."""
    whole, leaf = "".join(words(name)), bare(name)
    return (
        is_id(name)
        or is_clock(name)
        or (whole in _CALENDAR | _ROW_NUMBERS and name != "NO")  # the gas
        or any(map(_COUNTER.fullmatch, (whole, leaf)))
        or leaf in _ABOUT_THE_LINK
        or "update" in name.casefold().split(".")[:-1]  # of its firmware
    )


def may_count_rows(name: str) -> bool:
    """Only the values can tell: `count` may go 1, 2, 3, or be that of the bicycles that passed."""
    return _COUNTING_WORDS.issuperset(words(name))


def divides_time(name: str) -> bool:
    """Such a column tells apart the rows of one date, though they are one series."""
    return may_be_clock(name) or may_count_rows(name) or not _SPANS.isdisjoint(words(name))


def is_ignored(name: str, ignored: Sequence[str]) -> bool:
    """Whether --ignore has the name, or a parent of it, in any letter case. `*` and `?` are wildcards."""
    patterns = (pattern.strip().casefold().replace("[", "[[]") for pattern in ignored)
    return any(fnmatchcase(f"{name.strip().casefold()}.", f"{pattern}.*") for pattern in patterns)


def names_a_series(name: str) -> bool:
    return bare(name).removesuffix("id").removesuffix("name") in _SERIES


def without_rest_of_bar(names: Sequence[str]) -> list[str]:
    """Of a price bar, only the close: the next open "forecast" from the last close has a false skill."""
    spelt = {bare(name): name for name in names}
    if spelt.keys() >= set("ohlc"):
        return [spelt["c"]]
    if not all(any(part in words(name) for name in names) for part in ("open", "high", "low")):
        return list(names)
    for close in ("close", "last", "price"):
        exact = [name for name in names if bare(name) == close]
        if found := exact or [name for name in names if close in words(name)]:
            return found
    return list(names)


def find(wanted: str, names: Sequence[str]) -> str | None:
    """The name that the user means, in any letter case."""
    if wanted in names:
        return wanted
    return next((name for name in names if name.strip().casefold() == wanted.strip().casefold()), None)


def require(option: str, wanted: str, names: Sequence[str]) -> str:
    if (name := find(wanted, names)) is None:
        raise UsageError(f"{option} {wanted!r} is not a column; choose from {quoted(names, 30)}.")
    return name


def describe(key: str, time: str, channels: Sequence[str], inputs: Sequence[str]) -> str:
    related = f"; inputs: {quoted(inputs)}" if inputs else ""
    return f"Time: {time}; key: {key}; channels: {quoted(channels)}{related}."
