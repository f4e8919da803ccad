"""Tells apart the series that share a topic, by fields such as `sensor_id`.

A message's key depends on that message alone, so it is the same in any batch, on any worker and after any
restart. That is why only a field's name can make it an id: its values would have to be remembered.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from stream_engine.engine.limits import MAX_NAME_LENGTH

from .. import names
from .fields import Fields

Ids = tuple[tuple[str, ...], ...]  # of each thing that a message names

_MOST_IDS = 8  # of one thing
_ID_ENDINGS = ("id", "uuid", "eui", "serial", "code", "name")  # the first that a thing has is used
_HARDWARE = {"mac", "macaddress", "imei", "deveui", "serial", "serialnumber", "serialno"}
_EQUIPMENT = {"dev", "node", "probe", "thing", "logger", "vehicle", "turbine", "inverter", "pump", "tank"}
_PLACES = {"site", "room", "location", "zone", "building", "plant", "channel"}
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
    if type(field) is float and field.is_integer():
        field = int(field)
    return _as_id(name, str(field)[: MAX_NAME_LENGTH + 1]) if type(field) in (str, int) else None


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
