"""Senders with a shape of their own: Telegraf, SenML (RFC 8428), and hubs that talk about themselves."""

import math
import re
from decimal import Decimal
from typing import Any

from stream_engine.engine.limits import MAX_NAME_LENGTH

from .fields import Fields
from .values import number

_HOUSEKEEPING = re.compile(
    r"[^/]+/bridge/(state|info|devices|groups|definitions|extensions|converters|health|event|log|logging"
    r"|config|(request|response|config)/.*)|(homeassistant|tasmota/discovery)/.*/(config|sensors)"
)
_SENML = {"bn", "bt", "bu", "bv", "bs", "bver", "n", "u", "v", "vs", "vb", "vd", "s", "t", "ut", "ct", "bct"}
_SENML_VALUES = {"v", "vs", "vb", "vd", "s"}
_RELATIVE = 2**28  # a SenML time below this counts from now


def is_housekeeping(topic: str) -> bool:
    """Zigbee2MQTT's bridge and the discovery topics are full of numbers that measure nothing."""
    return _HOUSEKEEPING.fullmatch(topic) is not None


def is_metric(item: Any) -> bool:
    """Whether it is one of Telegraf's."""
    return type(item) is dict and type(item.get("fields")) is dict and type(item.get("name")) is str


def with_series(metric: Fields) -> Fields:
    """The metric with its name and tags as its key, as in cpu,host=a."""
    tags = sorted(metric["tags"].items()) if type(metric.get("tags")) is dict else []
    return {"key": ",".join([metric["name"], *(f"{tag}={value}" for tag, value in tags)])} | metric


def merge_metrics(items: list[Any]) -> list[Any]:
    """As in InfluxDB, the fields of one series at one time are one point, though they came one by one."""
    merged = []
    points: dict[tuple[str, str], Fields] = {}
    for item in items:
        if is_metric(item):
            point = str(with_series(item)["key"]), str(item.get("timestamp"))
            if point in points and points[point].keys().isdisjoint(item["fields"].keys()):
                points[point].update(item["fields"])
                continue
            points[point] = item["fields"]
        merged.append(item)
    return merged


def is_pack(items: list[Any]) -> bool:
    """Whether the array is SenML."""
    if not all(type(item) is dict and _SENML.issuperset(item) for item in items):
        return False
    labels = set[str]().union(*items)
    named = any(type(item.get("bn", item.get("n"))) is str for item in items)
    return named and not labels.isdisjoint(_SENML_VALUES)


def resolve_pack(pack: list[Fields], topic: str, arrival: int | None) -> list[Fields]:
    """Its records as ordinary ticks, oldest first."""
    # With no base name, two devices' "temp" differ only in their topics.
    base: Fields = {"bn": f"{topic}/" if arrival else ""}
    timed = []
    for record in pack:
        base |= {label: value for label, value in record.items() if label[0] == "b"}
        base["bn"] = str(base["bn"])[: MAX_NAME_LENGTH + 1]
        if not _SENML_VALUES.isdisjoint(record):
            label = "v" if "v" in record else "s"
            value = number(record.get(label))
            fields: Fields = {} if value is None else {"value": value + (number(base.get(f"b{label}")) or 0)}
            fields_and_key = {"key": f"{base['bn']}{record.get('n', '')}"} | fields
            timed.append((_seconds(base.get("bt")) + _seconds(record.get("t")), fields_and_key))
    timed.sort(key=lambda pair: pair[0])
    now = arrival if any(seconds for seconds, _ in timed) else None
    for seconds, fields in timed:
        if seconds >= _RELATIVE:
            fields["time"] = str(seconds)
        elif now:
            fields["time"] = now + int(seconds * 10**9)
    return [fields for _, fields in timed]


def _seconds(field: Any) -> Decimal:
    count = number(field)
    return Decimal(str(field)) if count and math.isfinite(count) else Decimal()
