"""Senders with a shape of their own: Telegraf and line protocol, SenML (RFC 8428), and hubs' own topics."""

import math
import re
from decimal import Decimal
from typing import Any

from line_protocol_parser import LineFormatError, parse_line

from stream_engine.engine.limits import MAX_NAME_LENGTH

from .. import names
from .payloads import Fields, Refused, number

OWN_DEVICE = "stream_engine_"  # starts the id of each device that a sink shows to Home Assistant

_HOUSEKEEPING = re.compile(
    r"[^/]+/bridge/(state|info|devices|groups|definitions|extensions|converters|health|event|log|logging"
    r"|config|(request|response|config)/.*)|(homeassistant|tasmota/discovery)/.*/(config|sensors)"
)
_COMMAND = re.compile(r"[^/]+/.+/[sg]et(/[^/]+)?")
# The start of a line of line protocol, up to its first value.
POINT = rb'(?:\\.|[^\s\\,=;#"{\[])++(?:,(?:\\.|[^\s\\])++)? ++(?:\\.|[^\s\\,=])++=[-+.\d"tTfF]'
_POINT = re.compile(rb"^(?:\xef\xbb\xbf)? *+" + POINT, re.MULTILINE)
_MOST_NAMES = 100_000  # whose units are remembered
_SENML = {"bn", "bt", "bu", "bv", "bs", "bver", "n", "u", "v", "vs", "vb", "vd", "s", "t", "ut", "ct", "bct"}
_SENML_VALUES = {"v", "vs", "vb", "vd", "s"}
_DEVICE = re.compile(r"urn:dev:\w+:[-\da-fA-F]+")
_RELATIVE = 2**28  # a SenML time below this counts from now


def is_housekeeping(topic: str) -> bool:
    """Zigbee2MQTT's bridge and the discovery topics are full of numbers that measure nothing."""
    return _HOUSEKEEPING.fullmatch(topic) is not None


def is_command(topic: str) -> bool:
    """What is sent to Zigbee2MQTT's `DEVICE/set` or `DEVICE/get` is a wish, and not a measurement."""
    return "et" in topic and _COMMAND.fullmatch(topic) is not None


def is_line_protocol(text: bytes) -> bool:
    """Whether most of its lines are, comments aside."""
    lines = [line for line in text.splitlines() if line.strip() and not is_comment(line)]
    return bool(lines) and 2 * len(_POINT.findall(text)) >= len(lines)


def is_comment(line: bytes) -> bool:
    return line.lstrip().startswith(b"#")


def has_points(payload: bytes) -> bool:
    """Or is only a comment among them."""
    return _POINT.search(payload) is not None or (is_comment(payload) and b"\n" not in payload.strip())


def as_metric(line: bytes) -> Fields:
    """A line of line protocol, as Telegraf's JSON has it."""
    try:
        point = parse_line(line.removeprefix(b"\xef\xbb\xbf"))
    except (LineFormatError, UnicodeError):
        raise Refused("a line is not valid line protocol") from None
    fields = dict(reversed(point["fields"].items()))  # the parser gives the last first
    return {"name": point["measurement"], "tags": point["tags"], "fields": fields, "timestamp": point["time"]}


def is_metric(item: Any) -> bool:
    """Whether it is one of Telegraf's."""
    return type(item) is dict and type(item.get("fields")) is dict and type(item.get("name")) is str


def with_series(metric: Fields) -> Fields:
    return {"key": series_key(metric["name"], metric.get("tags"))} | metric


def series_key(name: str, tags: Any) -> str:
    """As in cpu,host=a."""
    pairs = sorted(tags.items()) if type(tags) is dict else []
    return ",".join([name, *(f"{tag}={value}" for tag, value in pairs)])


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
    """Whether the array is SenML, which may have labels that we do not know, but no other key or clock."""
    if not all(type(item) is dict and not _SENML.isdisjoint(item) for item in items):
        return False
    labels = set[str]().union(*items)
    if any(label == "key" or names.is_clock(label) for label in labels - _SENML):
        return False
    named = any(type(item.get("bn", item.get("n"))) is str for item in items)
    return named and not labels.isdisjoint(_SENML_VALUES)


def resolve_pack(pack: list[Fields], topic: str, arrival: int | None, units: dict[str, str]) -> list[Fields]:
    """Its records as ordinary ticks, oldest first. `units` keeps the first unit of each name."""
    if any(label.endswith("_") for record in pack for label in record):
        raise Refused("SenML with a label that ends in _, which must be understood")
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
            fields_and_key = {"key": _record_key(base, record, units)} | fields
            timed.append((_seconds(base.get("bt")) + _seconds(record.get("t")), fields_and_key))
    timed.sort(key=lambda pair: pair[0])
    now = arrival if any(seconds for seconds, _ in timed) else None
    for seconds, fields in timed:
        if seconds >= _RELATIVE:
            fields["time"] = str(seconds)
        elif now:
            fields["time"] = now + int(seconds * 10**9)
    return [fields for _, fields in timed]


def _record_key(base: Fields, record: Fields, units: dict[str, str]) -> str:
    """A name that is only a device's does not say what is measured, so the unit must."""
    own = str(record.get("n", ""))
    name, unit = base["bn"] + own, str(record.get("u", base.get("bu")) or "")[:MAX_NAME_LENGTH]
    if not unit or len(name) > MAX_NAME_LENGTH:
        return str(name)
    if own and not _DEVICE.fullmatch(own):
        first = units.setdefault(name, unit) if len(units) < _MOST_NAMES else units.get(name, unit)
        if unit == first:
            return str(name)
    return f"{name.removesuffix('/')}/{unit}"


def _seconds(field: Any) -> Decimal:
    count = number(field)
    return Decimal(str(field)) if count and math.isfinite(count) else Decimal()
