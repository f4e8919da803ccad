"""`?discovery=homeassistant`: the messages that make each key a device of Home Assistant.

Each entity has a topic of its own, and its payload is its attributes and `state`. So one fixed template
serves them all, and no key, channel or rule is ever part of a template or, but as a slug, of a topic.
"""

import hashlib
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from importlib.metadata import version
from typing import Any, NamedTuple

import msgspec
import numpy as np

from stream_engine.engine.alerts.events import Event, Standing, as_time
from stream_engine.engine.alerts.rules import Alert, Limit, for_key
from stream_engine.engine.batch import in_seconds
from stream_engine.engine.plan import spellings
from stream_engine.engine.ports import Writing
from stream_engine.engine.records import Records, newest
from stream_engine.numerics.arrays import Floats

from ..formats.fields import shortened, time_text
from ..formats.flat import targets
from ..messages.dialects import OWN_DEVICE

ONLINE, OFFLINE = b"online", b"offline"

# The recorder drops attributes of over 16,384 bytes, which include the entity's name, unit and class.
_MOST_BYTES = 14_000
_LONGEST_NAME = 200
_TEMPLATE = "{{ value_json.state }}"  # null gives None, which is Home Assistant's word for unknown
_KILOWATTS = {"W": 1e-3, "kW": 1.0, "MW": 1e3}
_CLASSES = dict.fromkeys(_KILOWATTS, "power") | {"°C": "temperature", "°F": "temperature"}
_ENERGY = {"Wh", "kWh", "MWh"}
_PERIODS = (  # the least and the most hours that one can last, and what this one and the next are called
    (1, 1, "rest of this hour", "next hour"),
    (22, 26, "rest of today", "tomorrow"),
    (166, 170, "rest of this week", "next week"),
    (670, 746, "rest of this month", "next month"),
    (0, math.inf, "rest of this period", "next period"),
)

_encode = msgspec.json.Encoder().encode


class Topic(str):
    """A whole topic, where a key would have to be encoded and put below the sink's own."""

    __slots__ = ()


Message = tuple[Topic, bytes]


class _Entity(NamedTuple):
    kind: str  # with `subject`, what tells it from the device's others
    subject: str  # a channel or an alert
    config: dict[str, Any]
    payload: bytes


class Devices:
    """What Home Assistant has been told, and so is to be told again when it or the broker restarts."""

    def __init__(self, prefix: str, topic: str, units: str, writing: Writing) -> None:
        """`topic` is the sink's, which keeps its devices apart from those of another for the same keys."""
        self._prefix, self._topic = prefix.rstrip("/"), topic.rstrip("/")
        self._units = [given.rpartition("=") for given in units.split(",") if given.strip()]
        self._digits = "auto" if writing.digits == "all" else writing.digits
        self._origin = {"name": "stream-engine", "sw_version": version("rrc-stream-engine")}
        self.birth = f"{self._prefix}/status"
        # Two runs may share a sink's topic, and one of them can be down.
        self.availability = Topic(f"{self._base(_digest(self._topic, *writing.feeds))}/availability")
        self._components: dict[str, dict[str, dict[str, Any]]] = {}  # by key, and by their own ids
        self._firing: set[tuple[str, str]] = set()
        self._told: dict[Topic, bytes] = {}

    def everything(self) -> list[Message]:
        return [*self._told.items(), (self.availability, ONLINE)]

    def of_records(self, batch: Sequence[Records], alerts: Sequence[Alert]) -> list[Message]:
        """What is new in each key's last record."""
        messages: list[Message] = []
        for key, records in {records.key: records for records in batch if len(records.times)}.items():
            last, dated = newest(records, 0), records.times.dtype.kind == "M"
            entities = [each for c in range(len(last.channels)) for each in self._of_channel(last, c)]
            for standing in last.standings:
                entities += self._of_alert(key, standing, _times(standing, dated=dated), alerts)
            messages += self._tell(key, entities)
        return messages

    def of_events(self, events: Sequence[Event], alerts: Sequence[Alert]) -> list[Message]:
        """For an alert that no record has told of, as when its key is silent."""
        messages: list[Message] = []
        for event in events:
            if (firing := event.status == "firing") != ((event.key, event.alert) in self._firing):
                probability = math.nan if event.probability is None else event.probability
                standing = Standing(event.alert, firing, event.channel, probability)
                times = {"expected": event.expected, "earliest": event.earliest, "latest": event.latest}
                messages += self._tell(event.key, self._of_alert(event.key, standing, times, alerts))
        return messages

    def _tell(self, key: str, entities: Iterable[_Entity]) -> list[Message]:
        """The device's configuration and its entities' payloads, as far as they have changed."""
        device = f"{_slug(key)}_{_digest(self._topic, key)}"
        base, components = self._base(device), self._components.setdefault(key, {})
        messages, changed = [], False
        for kind, subject, config, payload in entities:
            own = f"{kind}_{_slug(subject)}_{_digest(subject)}"
            messages.append((topic := Topic(f"{base}/{own}"), payload))
            config |= {"unique_id": f"{OWN_DEVICE}{device}_{own}", "name": config["name"][:_LONGEST_NAME]}
            config |= {"state_topic": topic, "value_template": _TEMPLATE, "json_attributes_topic": topic}
            changed |= components.get(own) != config
            components[own] = config
        if changed:
            about = {"identifiers": [OWN_DEVICE + device], "name": f"{key[:_LONGEST_NAME]} forecast"}
            whole = {
                "device": about | {"manufacturer": "stream-engine", "model": "Forecast"},
                "origin": self._origin,
                "availability_topic": self.availability,
                "components": components,
            }
            messages.insert(0, (Topic(f"{base}/config"), msgspec.json.encode(whole, enc_hook=str)))
        messages = [message for message in messages if self._told.get(message[0]) != message[1]]
        self._told.update(messages)
        return messages

    def _base(self, device: str) -> str:
        return f"{self._prefix}/device/{OWN_DEVICE}{device}"

    def _of_channel(self, last: Records, column: int) -> Iterator[_Entity]:
        channel, forecast = last.channels[column], last.forecast
        unit, lead = self._unit(last.key, channel), "" if last.channels == ("value",) else f"{channel} "
        steps = self._short(
            *(part[0, :, column] for part in (forecast.value, forecast.lower, forecast.upper))
        )
        times = time_text(targets(last, len(steps), len(steps))[:, 0]).tolist()
        curve = [
            ({"step": step} if time is None else {"datetime": time}) | numbers
            for step, (time, numbers) in enumerate(zip(times, steps, strict=True), 1)
        ]
        about = {"state": steps[0]["value"], "datetime": times[0], "lower": steps[0]["lower"]}
        about |= {"upper": steps[0]["upper"], "level": last.level, "ready": bool(forecast.ready[0])}
        stride = 1
        while len(payload := _encode(about | {"forecast": curve[::stride]})) > _MOST_BYTES:
            stride = max(stride + 1, stride * len(payload) // _MOST_BYTES)
        yield _Entity("next", channel, _sensor(f"{lead}next", unit, _CLASSES.get(unit or "")), payload)

        if (totals := last.totals) is None or math.isnan(
            span := _span(totals.start[0, 1:], totals.end[0, 1:])
        ):
            return
        dated, factor = totals.start.dtype.kind == "M", 1.0
        if unit in _KILOWATTS:  # a sum of powers means little, and depends on the step
            factor, unit = _KILOWATTS[unit] * last.steps[0] / 3600, "kWh"
        sums = self._short(
            *(factor * part[0, :, column] for part in (totals.value, totals.lower, totals.upper))
        )
        titles = next(own for least, most, *own in _PERIODS if least <= dated * span / 3600 <= most)
        edges = zip(time_text(totals.start[0]), time_text(totals.end[0]), strict=True)
        for kind, title, (start, end), numbers in zip(
            ("rest", "following"), titles, edges, sums, strict=True
        ):
            payload = _encode({"state": numbers.pop("value"), "start": start, "end": end} | numbers)
            config = _sensor(lead + title, unit, "energy" if unit in _ENERGY else None)
            yield _Entity(kind, channel, config, payload)

    def _of_alert(
        self, key: str, standing: Standing, times: dict[str, Any], alerts: Sequence[Alert]
    ) -> Iterator[_Entity]:
        name = standing.alert
        (self._firing.add if standing.firing else self._firing.discard)((key, name))
        about = {"channel": standing.channel, "probability": round(float(standing.probability), 2)} | times
        problem = {"platform": "binary_sensor", "name": name, "device_class": "problem"}
        yield _Entity("alert", name, problem, _encode({"state": "ON" if standing.firing else "OFF"} | about))
        rule = next((alert.condition for alert in for_key(alerts, key) if alert.name == name), None)
        if isinstance(rule, Limit) and rule.within:
            when = times["expected"] if isinstance(times["expected"], str) else None
            config = {"platform": "sensor", "name": f"{name} expected", "device_class": "timestamp"}
            yield _Entity("expected", name, config, _encode({"state": when}))

    def _unit(self, key: str, channel: str) -> str | None:
        for name, _, unit in self._units:
            if name.strip().casefold() in spellings(channel) or fnmatchcase(key, name.strip()):
                return unit.strip()
        return None

    def _short(self, value: Floats, lower: Floats, upper: Floats) -> list[dict[str, Any]]:
        """All with the same decimals, so that a night's solar power is 0 and not 0.00002."""
        widths = np.append((upper - lower)[upper > lower], [])
        width = widths.mean() if len(widths) else np.abs(value) / 1000
        rows = shortened(np.array([value, lower, upper]), self._digits, np.asarray(width)).T.tolist()
        return [dict(zip(("value", "lower", "upper"), map(_whole, row), strict=True)) for row in rows]


def _whole(number: float) -> float:
    return int(number) if number.is_integer() and abs(number) < 1e15 else number


def _span(start: Any, end: Any) -> float:
    return float(in_seconds(end - start)[0])


def _times(standing: Standing, *, dated: bool) -> dict[str, Any]:
    return {
        name: as_time(getattr(standing, name), dated=dated) for name in ("expected", "earliest", "latest")
    }


def _sensor(name: str, unit: str | None, kind: str | None) -> dict[str, Any]:
    """A state class makes it a number with a graph. Energy takes only a meter's, which a forecast is not."""
    given = {"unit_of_measurement": unit, "device_class": kind}
    given["state_class"] = None if kind == "energy" else "measurement"
    return {"platform": "sensor", "name": name} | {field: text for field, text in given.items() if text}


def _slug(text: str) -> str:
    """Only for people to recognise; it is a `_digest` that tells two names apart."""
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return "_".join(re.findall("[a-z0-9]+", plain.lower()))[:32]


def _digest(*texts: str) -> str:
    return hashlib.sha256(ascii(texts).encode()).hexdigest()[:16]
