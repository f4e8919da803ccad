"""What alerts would have done over a history: their hits, misses, false alarms and warning times."""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest
from statistics import median
from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct

from ..engine.alerts.detector import columns_for, span_text
from ..engine.alerts.events import Event, Time, tick_time
from ..engine.alerts.rules import Alert, Limit, for_key
from ..engine.batch import in_seconds
from ..engine.durations import SECOND
from ..engine.ports import Sink
from ..engine.records import Records
from ..errors import counted
from .trace import AlertMarks

_LISTED = 20  # occasions of one rule, in a table

Outcome = Literal["hit", "miss", "false alarm", "open", "fired"]


class Occasion(Struct):
    """A time that an alert fired, or should have."""

    key: str
    outcome: Outcome
    fired: Time = None
    crossed: Time = None
    resolved: Time = None
    warning: float | None = None  # from `fired` to `crossed`: seconds, a plain clock's units, or steps


class AlertResults(Struct):
    """How one rule did, over all keys. Only a limit can be checked against the data; others have None."""

    alert: str
    keys: int  # that it watched
    firings: int
    hits: int | None
    misses: int | None
    false_alarms: int | None
    open: int | None  # the history ends too soon to tell
    warning_time: float | None  # the hits' median
    shortest_warning_time: float | None
    dated: bool  # those are in seconds
    occasions: list[Occasion]


class _Moment(NamedTuple):
    seq: int
    clock: float  # as in `Occasion.warning`
    time: Time
    channel: str | None = None  # of an event that is about one


class _Track:
    """One rule's events for one key, and when its limit was really crossed."""

    def __init__(self, key: str, alert: Alert) -> None:
        self.key, self.alert = key, alert
        self.limit = alert.condition if isinstance(alert.condition, Limit) else None
        self.watched, self.dated = self.limit is None, False
        self.changes: list[_Moment] = []  # firing and resolved, in turn
        self._starts: list[_Moment] = []  # of each run of records beyond the limit
        self._stops: list[float] = []  # the seq after each
        self._end = 0.0

    def add(self, records: Records) -> None:
        if not (limit := self.limit) or not (columns := columns_for(limit, records.key, records.channels)):
            return
        clocks = in_seconds(records.times)
        self.watched, self.dated = True, records.times.dtype.kind == "M" and not math.isnan(clocks[-1])
        clocks = np.where(np.isnan(clocks), records.first_seq + np.arange(len(clocks)), clocks)
        self._end = clocks.item(-1)
        excess = np.fmax.reduce(
            (records.observed[:, columns] - limit.level) * (1 if limit.above else -1), axis=1
        )
        rows = np.flatnonzero(~np.isnan(excess))
        beyond = excess[rows] >= 0 if limit.inclusive else excess[rows] > 0
        for row in rows[np.diff(beyond, prepend=self._stops[-1:] == [math.inf])].tolist():
            if self._stops[-1:] == [math.inf]:
                self._stops[-1] = records.first_seq + row
            else:
                time = tick_time(records.times[row : row + 1])
                self._starts.append(_Moment(records.first_seq + row, clocks.item(row), time))
                self._stops.append(math.inf)

    def occasions(self) -> Iterator[Occasion]:
        """Each time that it fired, and each crossing that it let pass, in order.

        Crossings while one alert stands are one crossing.
        """
        within, starts, done = self.limit.within / SECOND if self.limit else 0, self._starts, 0
        seqs, last = [start.seq for start in starts], None
        for fired, resolved in zip(self.changes[::2], [*self.changes[1::2], None], strict=False):
            occasion = Occasion(self.key, "fired", fired.time, None, resolved.time if resolved else None)
            first = bisect_right(self._stops, fired.seq)  # the crossing that is under way, or the next
            yield from (Occasion(self.key, "miss", crossed=start.time) for start in starts[done:first])
            under_it = bisect_left(seqs, resolved.seq) if resolved else len(starts)
            foreseen = first < len(starts) and starts[first].clock <= fired.clock + within
            done = max(done, first, under_it, (first + 1) * foreseen)
            if first < under_it or foreseen:
                if first == last:  # it fired again for a crossing that has been counted
                    yield occasion
                    continue
                last, in_time = first, fired.seq < starts[first].seq or not within
                occasion.outcome, occasion.crossed = "hit" if in_time else "miss", starts[first].time
                occasion.warning = starts[first].clock - fired.clock
            elif self.limit:
                occasion.outcome = (
                    "open" if not resolved and self._end < fired.clock + 2 * within else "false alarm"
                )
            yield occasion
        yield from (Occasion(self.key, "miss", crossed=start.time) for start in starts[done:])


class AlertScorer(Sink):
    """The sink that compares alerts' events with what the records then showed."""

    label = "alerts"
    follows_alerts = True

    def __init__(self) -> None:
        self._tracks: dict[str, dict[str, _Track]] = {}  # by key and name

    def _tracks_of(self, key: str) -> dict[str, _Track]:
        if key not in self._tracks:
            self._tracks[key] = {alert.name: _Track(key, alert) for alert in for_key(self.alerts, key)}
        return self._tracks[key]

    async def write(self, batch: Sequence[Records]) -> None:
        for records in batch if self.alerts else ():
            for track in self._tracks_of(records.key).values():
                track.add(records)

    async def notify(self, events: Sequence[Event]) -> None:
        for event in events:
            if isinstance(time := event.time, str):
                clock = in_seconds(np.array([time.removesuffix("Z")], "M8[ns]")).item()
            else:
                clock = event.seq if time is None else time
            if track := self._tracks_of(event.key).get(event.alert):
                track.changes.append(_Moment(event.seq, clock, time, event.channel))

    def marks(self, key: str, channel: str) -> list[AlertMarks]:
        """Of the alerts that watch that channel."""
        return [
            AlertMarks(
                name,
                track.limit.level if track.limit else math.nan,
                [
                    (fired.seq, resolved and resolved.seq)
                    for fired, resolved in zip_longest(track.changes[::2], track.changes[1::2])
                    if fired.channel in (channel, None)
                ],
            )
            for name, track in self._tracks.get(key, {}).items()
            if not track.limit or columns_for(track.limit, key, [channel])
        ]

    def results(self) -> list[AlertResults]:
        tracks: dict[str, list[_Track]] = defaultdict(list)
        for own in self._tracks.values():
            for name, track in own.items():
                tracks[name] += [track] * track.watched
        return [_results(alert, tracks[name]) for name, alert in {a.name: a for a in self.alerts}.items()]


def _results(alert: Alert, tracks: Sequence[_Track]) -> AlertResults:
    occasions = [occasion for track in tracks for occasion in track.occasions()]
    warnings = [one.warning for one in occasions if one.outcome == "hit" and one.warning is not None]

    def count(outcome: Outcome) -> int | None:
        return (
            sum(one.outcome == outcome for one in occasions) if isinstance(alert.condition, Limit) else None
        )

    return AlertResults(
        alert.name,
        len(tracks),
        sum(len(track.changes[::2]) for track in tracks),
        count("hit"),
        count("miss"),
        count("false alarm"),
        count("open"),
        median(warnings) if warnings else None,
        min(warnings, default=None),
        any(track.dated for track in tracks),
        occasions,
    )


def alert_sentence(found: AlertResults) -> str:
    if not found.keys:
        return f"Alert {found.alert!r} watches no key; check its channel, and any match."
    text = f"Alert {found.alert!r} would have fired {counted(found.firings, 'time')}"
    text += f" on {counted(found.keys, 'key')}"
    if found.hits is None:
        return f"{text}."
    text += f": {counted(found.hits, 'hit')}, {found.misses:,} miss{'es' * (found.misses != 1)}"
    text += f" and {counted(found.false_alarms or 0, 'false alarm')}"
    text += f"; for {found.open:,} it is too soon to tell." if found.open else "."
    if found.warning_time is not None and found.warning_time > 0:
        text += f" The warning time was {_span(found.warning_time, found)}"
        text += (
            f" at the median, and {_span(found.shortest_warning_time, found)} at the least" * (found.hits > 1)
            + "."
        )
    return text


def _span(length: float | None, found: AlertResults) -> str:
    if not length:
        return "-" if length is None else "none"
    text = span_text(abs(length)) if found.dated else f"{abs(length):.4g}"
    return text if length > 0 else f"{text} late"


def occasions_table(
    found: AlertResults, most: int = _LISTED, spell: Callable[[str, Time], str] = lambda _, time: str(time)
) -> list[list[str]]:
    """`spell` is given a key and one of its times."""
    checked = found.hits is not None
    rows = [["key", "fired", "resolved", *["crossed", "warning time", "outcome"] * checked]]
    for one in found.occasions[:most]:
        fired, resolved, crossed = (
            "-" if t is None else spell(one.key, t) for t in (one.fired, one.resolved, one.crossed)
        )
        outcome = "again" if one.outcome == "fired" else one.outcome
        rows.append([one.key, fired, resolved, *[crossed, _span(one.warning, found), outcome] * checked])
    if (more := len(found.occasions) - most) > 0:
        rows.append([f"and {more:,} more", *[""] * (len(rows[0]) - 1)])
    return rows
