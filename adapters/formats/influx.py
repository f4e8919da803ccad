"""Records, standings and events as InfluxDB's line protocol.

A point is stamped with the time that it is about, and its tags say nothing of when it was made. So a newer
forecast overwrites an older one.
"""

import logging
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, lru_cache, partial

import numpy as np

from stream_engine.engine.alerts.events import Event, Standing
from stream_engine.engine.batch import NO_TIME, in_seconds
from stream_engine.engine.durations import MINUTE, SECOND
from stream_engine.engine.ports import Digits, extra_names
from stream_engine.engine.records import Records
from stream_engine.models.forecast import Layout

from .fields import FIELDS, TOTAL_FIELDS, Column, Group, Time, extras, shortened, starts
from .flat import targets
from .templates import Items, Lines, Templates, slot, spelt

log = logging.getLogger(__name__)

OPENING = re.compile(rb"forecast(_total|_alert|_event)?,(alert|channel|key)=")  # of every line
PERIOD_NAMES = ("current", "next")

_AHEAD = [field for field in FIELDS.values() if field.per == "step"]
_NOW = [field for field in FIELDS.values() if field.per == "channel" and field.kind is float]
_SUMS = [field for field in TOTAL_FIELDS.values() if field.kind is not Time]
_NUMBER, _TIME, _STEP = map(slot, range(3))

CROSSING = ("expected", "earliest", "latest")
_FURTHEST_SHIFT = 15 * MINUTE  # more is no jitter, but a change of the clocks
_MOST_PHASES = 100_000

# Line protocol has no null. So what is unknown is first written as this byte, which no tag can hold. A line
# whose first field or time is unknown is then left out, and so is any other unknown field.
_UNKNOWN = b"\x1f"
_UNKNOWN_FIELD = re.compile(rb",[\w.-]++=\x1f")
_FIRST_AHEAD, _FIRST_NOW = (b" %b=\x1f" % fields[0].name.encode() for fields in (_AHEAD, _NOW))

# A tag cannot hold a line break, and databases disagree on a backslash that could be read as an escape.
_UNSPELLABLE = re.compile(r"[\x00-\x1f\x7f]|\\(?=[\\,= ]|\Z)")
_SPECIAL = re.compile(r"[,= ]")


class LineProtocol:
    """Spells one sink's records. It remembers only where each key's steps fall."""

    def __init__(self, digits: Digits) -> None:
        self._digits = digits
        self._phases: dict[tuple[str, int], int] = {}  # by key and step, the first time that was seen
        self._warned = False

    def speller(self, group: Group) -> Callable[[Group], Lines]:
        """A record's lines count as one. A record with no date has none."""
        whole, standings = group.whole, defaultdict(list)
        if whole.times.dtype.kind != "M":
            self._warn(whole.key, "its clock is a plain number", "give its ticks dates")
            return lambda piece: Lines.of([b""] * len(piece.rows))
        for part, start in zip(group.parts, starts(group.lengths).tolist(), strict=True):
            for row, line in self._standings(part):
                standings[start + row].append(line)
        heads = [head for part in group.parts for name in part.channels for head in _heads(part.key, name)]
        templates = Templates([*heads, *_endings(group.layout)])
        # A channel's lines, each as its head and its ending.
        kinds = [(0, 0), *[(0, 1)] * group.horizon, *[(1, 2), (1, 3)] * bool(whole.totals)]
        pattern = np.array(kinds) + np.array([0, len(heads)])
        return partial(self._spell, templates, pattern, self._jitter(group), standings)

    def _spell(
        self,
        templates: Templates,
        pattern: Column,
        jitter: Column,
        standings: dict[int, list[bytes]],
        piece: Group,
    ) -> Lines:
        whole, count = piece.whole, len(piece.rows)
        times = np.vstack([whole.times, targets(whole, piece.horizon, piece.horizon)]).view(np.int64).T
        if (lacking := (times[:, 1] == NO_TIME) & (whole.forecast.ready | (times[:, 0] == NO_TIME))).any():
            key = piece.parts[piece.owners[lacking.argmax()]].key
            self._warn(key, "the times of its steps are unknown", "add --every, such as --every 1m")
        times = np.where(times == NO_TIME, NO_TIME, times - jitter[piece.rows, None])

        # Each array has the axes (records, channels, …), as the lines do.
        steps = [*map(piece.array, _AHEAD), *extras(whole.forecast).values()]
        numbers = [
            np.stack([piece.array(field) for field in _NOW], axis=-1),
            np.stack(steps, axis=-1).swapaxes(1, 2),
        ]
        if totals := whole.totals:
            numbers.append(np.stack([piece.array(field) for field in _SUMS], axis=-1).swapaxes(1, 2))
            times = np.hstack([times, totals.end.view(np.int64)])
        values = np.concatenate([array.reshape(count, piece.width, -1) for array in numbers], axis=2)
        ahead = np.tile(np.arange(1, piece.horizon + 1), count * piece.width)
        arrays: list[bytes | memoryview] = [*map(spelt, (values, times.repeat(piece.width, axis=0), ahead))]
        gaps = np.flatnonzero(~np.isfinite(values).all(axis=(1, 2)) | (times == NO_TIME).any(axis=1))
        if len(gaps):
            arrays = [bytes(a).replace(b"null", _UNKNOWN).replace(b"%d" % NO_TIME, _UNKNOWN) for a in arrays]

        chosen = np.tile(pattern, (count, piece.width, 1, 1))
        chosen[..., 0] += 2 * (piece.owners[:, None] * piece.width + np.arange(piece.width))[..., None]
        text, ends = templates.fill(chosen.reshape(-1, 2), [*map(Items, arrays)])
        lines = Lines(text, ends[:: piece.width * len(pattern)])
        if not (len(gaps) or standings):
            return lines
        texts = lines.split()
        for row in gaps.tolist():
            texts[row] = _without_unknowns(texts[row])
        for place, row in enumerate(piece.rows.tolist() if standings else ()):
            texts[place] = b"\n".join(filter(None, [texts[place], *standings.get(row, ())]))
        return Lines.of(texts)

    def _jitter(self, group: Group) -> Column:
        """How far each record is off its key's steps. With that left in, no two targets would coincide."""
        whole = group.whole
        times, steps = (
            whole.times.view(np.int64),
            np.rint(np.nan_to_num(whole.steps) * SECOND).astype(np.int64),
        )
        steps[times == NO_TIME] = 0
        if whole.target_times is not None:
            steps[~np.isnat(whole.target_times[:, 0])] = 0
        owners = group.owners
        changes = np.append(True, (np.diff(owners) != 0) | (np.diff(steps) != 0))
        if len(self._phases) > _MOST_PHASES:
            self._phases.clear()
        firsts = zip(*(array[changes].tolist() for array in (owners, steps, times)), strict=True)
        phases = [self._phases.setdefault((group.parts[n].key, step), time) for n, step, time in firsts]
        steps = steps.clip(1)
        off = (times - np.take(phases, changes.cumsum() - 1) + steps // 2) % steps - steps // 2
        return np.where(np.abs(off) <= _FURTHEST_SHIFT, off, 0)

    def _standings(self, records: Records) -> Iterator[tuple[int, bytes]]:
        """A line for each alert at each record that has a date, with the record's row."""
        for last in records.standings:
            earlier = [(row, one) for row, one in records.replaced if one.alert == last.alert]
            start, times = 0, records.times
            for stop, standing in [*earlier, (len(times), last)]:
                probability = shortened(np.array(standing.probability), self._digits, np.array(1.0))
                fields = {"firing": standing.firing, "probability": float(probability)}
                for row, now in enumerate(in_seconds(times[start:stop]).tolist(), start):
                    if not math.isnan(now):
                        fields |= {f"{name}_in": seconds for name, seconds in waits(standing, now).items()}
                        yield row, _line("forecast_alert", standing.alert, records.key, fields, times[row])
                start = stop

    def _warn(self, key: str, cause: str, remedy: str) -> None:
        if not self._warned:
            self._warned = True
            log.warning(
                "Line protocol needs dates, so it lacks forecasts of %.100r: %s; %s.", key, cause, remedy
            )


def waits(standing: Standing, now: float) -> dict[str, float]:
    """The seconds from `now` until each of its times: 0 for one that has passed, and NaN for none."""
    return {name: max(round(getattr(standing, name) - now, 3), 0.0) for name in CROSSING}


def event_line(event: Event) -> bytes:
    """One with no date is stamped by the database."""
    fields = {
        name: getattr(event, name) for name in event.__struct_fields__ if name not in ("alert", "key", "time")
    }
    for name in CROSSING:  # a field has one type, whatever the key's clock
        fields[name] = None if fields[name] is None else str(fields[name])
    time = np.datetime64(event.time.rstrip("Z"), "ns") if isinstance(event.time, str) else None
    return _line(
        "forecast_event", event.alert, event.key, {"firing": event.status == "firing"} | fields, time
    )


def _line(
    measurement: str, alert: str, key: str, fields: Mapping[str, object], time: np.datetime64 | None
) -> bytes:
    known = [f"{name}={text}" for name, value in fields.items() if (text := _field(value))]
    stamp = "" if time is None else f" {time.astype(np.int64)}"
    return f"{measurement}{_tags(alert=alert, key=key)} {','.join(known)}{stamp}".encode()


def _field(value: object) -> str | None:
    if isinstance(value, str):
        return '"' + re.sub(r'["\\]', r"\\\g<0>", re.sub(r"[\x00-\x1f]", " ", value)) + '"'
    if isinstance(value, int):
        return f"{value:d}i"
    return repr(float(value)) if isinstance(value, float) and math.isfinite(value) else None


@lru_cache(maxsize=32_768)
def _tags(**tags: str) -> str:
    """Line protocol has no empty tag."""
    spellable = {
        name: _UNSPELLABLE.sub(lambda found: f"%{ord(found[0]):02X}", text) for name, text in tags.items()
    }
    return "".join(f",{name}=" + _SPECIAL.sub(r"\\\g<0>", text) for name, text in spellable.items() if text)


@lru_cache(maxsize=32_768)
def _heads(key: str, channel: str) -> list[bytes]:
    """Of a forecast's line, and of a total's."""
    return [f"{name}{_tags(channel=channel, key=key)}".encode() for name in ("forecast", "forecast_total")]


@cache
def _endings(layout: Layout) -> list[bytes]:
    """Of the line for now, of that for a step ahead, and of each period's total."""

    def ending(names: Sequence[str], last: bytes = b"") -> bytes:
        return b" %b%b %b" % (b",".join(name.encode() + b"=" + _NUMBER for name in names), last, _TIME)

    now, ahead, sums = ([field.name for field in fields] for fields in (_NOW, _AHEAD, _SUMS))
    ahead += extra_names(layout.quantiles, layout.moments)
    periods = [b",period=%b%b" % (period.encode(), ending(sums)) for period in PERIOD_NAMES]
    return [ending(now), ending(ahead, b",ahead=%bi" % _STEP), *periods]


def _without_unknowns(text: bytes) -> bytes:
    lines = [
        line
        for line in text.split(b"\n")
        if not (line.endswith(_UNKNOWN) or _FIRST_AHEAD in line or _FIRST_NOW in line)
    ]
    return _UNKNOWN_FIELD.sub(b"", b"\n".join(lines))
