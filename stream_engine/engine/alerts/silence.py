"""The rule `silent`: how long a key has gone without a tick, and how long is usual for it.

A live source's keys are timed by its `Uptime`, which stands still while nobody could have heard them. The
keys of a file are timed by their ticks' own times, so a gap is found at the tick that ends it.
For a key with a session, only its hours count.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from ..batch import Batch, Ticks, Times, Uptime, cut
from ..durations import SECOND
from ..timing.bars import Timers
from ..timing.sessions import Session
from .detector import span_text
from .events import Event, Placed, Time, as_time, tick_time
from .rules import Alert, Silent

# With no duration, a silence is a gap of 5 usual ones, or 12 deviations over the usual one if that is more.
# Ticks that come at random leave such a gap about once in 400,000.
_USUAL_GAPS, _DEVIATIONS = 5, 12
_FEWEST_GAPS, _MEMORY = 4, 64
_SHORTEST = 5.0  # seconds; any network hesitates for less
# Three silences make a habit, such as closing at night, and half as long again is then allowed. Each is
# remembered for 50 times its length.
_HABIT, _ALLOWED, _REMEMBERED, _MOST_SILENCES = 3, 1.5, 50, 8
_UNUSUAL = Silent()  # the rule with no duration
_SET_BACK = 3  # ticks in a row from before the newest, which show that its time was wrong


class Silence(Struct):
    """What is known of one key's gaps. It is stored with the key."""

    firing: list[str] = []  # the alerts' names
    source: int | None = None  # the live one that times it, if one does yet
    heard: int = 0  # that source's `Uptime.listened` at the key's latest tick
    newest: float = math.nan  # the time of its newest tick, as `in_seconds` gives it
    dated: bool = True
    behind: int = 0  # ticks in a row from before that
    gaps: int = 0
    mean: float = 0.0
    variance: float = 0.0
    age: float = 0.0  # the sum of its gaps
    silences: list[tuple[float, float]] = []  # the age at which each is forgotten, and its length
    ordinary: float = math.inf  # the longest gap that is no silence
    habit: float = 0.0  # the longest silence that is to be expected

    def allowed(self, alert: Alert) -> float:
        """The seconds without a tick after which it fires."""
        assert isinstance(alert.condition, Silent)
        after = alert.condition.after
        return (after / SECOND if after else max(self.ordinary, self.habit)) + alert.hold / SECOND

    def due(self, alerts: Sequence[Alert]) -> int | None:
        """The `Uptime.listened` at which the next of them fires."""
        soonest = math.inf
        for alert in alerts:
            if alert.name not in self.firing:
                soonest = min(soonest, self.allowed(alert))
        return self.heard + math.ceil(soonest * SECOND) if soonest < math.inf else None

    def gap_to(self, time: float) -> float:
        """From the newest tick to one at this time. NaN or at most 0 if there is none to speak of."""
        gap = time - self.newest
        self.behind = self.behind + 1 if gap < 0 else 0
        if not (gap < 0 or math.isnan(time)) or self.behind == _SET_BACK:
            self.newest = time
        return gap

    def learn(self, gap: float) -> None:
        self.age += gap
        if gap > self.ordinary or (self.silences and self.silences[-1][0] < self.age):
            new = [(self.age + _REMEMBERED * gap, gap)] if gap > self.ordinary else []
            kept = sorted((one for one in self.silences + new if one[0] >= self.age), reverse=True)
            self.silences, gap = kept[:_MOST_SILENCES], min(gap, self.ordinary)
            lengths = sorted(length for _, length in self.silences)
            self.habit = _ALLOWED * lengths[-_HABIT] if len(lengths) >= _HABIT else 0.0
        self.gaps += 1
        weight, off = 1 / min(self.gaps, _MEMORY), gap - self.mean
        self.mean += weight * off
        self.variance = (1 - weight) * (self.variance + weight * off * off)
        if self.gaps >= _FEWEST_GAPS:
            longest = max(_USUAL_GAPS * self.mean, self.mean + _DEVIATIONS * math.sqrt(self.variance))
            # Few gaps say little, so a young key is given longer.
            self.ordinary = max(longest * (1 + _FEWEST_GAPS / self.gaps), _SHORTEST * self.dated)

    def forget(self, dated: bool) -> None:
        """Its gaps were in the units of another kind of clock."""
        self.dated, self.newest, self.gaps, self.silences = dated, math.nan, 0, []
        self.ordinary, self.habit = math.inf, 0.0

    def assume(self, gap: float | None) -> None:
        """Take up the spacing that the key's clock found before the rule was added."""
        if gap and not self.gaps:
            for _ in range(_MEMORY):
                self.learn(gap)

    def fire(self, alert: Alert, key: str, seq: int, time: Time) -> Event:
        self.firing.append(alert.name)
        span = span_text if self.dated else "{:.4g}".format
        message = f"{key}: no tick has come for {span(self.allowed(alert))}"
        if alert.condition == _UNUSUAL:
            message += f", and they are usually {span(self.mean)} apart"
        return Event(alert.name, "firing", key, None, seq, time, None, None, None, None, None, message)

    def resolve(self, alerts: Sequence[Alert], key: str, seq: int, time: Time) -> list[Event]:
        names = [alert.name for alert in alerts if alert.name in self.firing]
        self.firing = [name for name in self.firing if name not in names]
        message = f"{key}: ticks are coming again"
        return [
            Event(name, "resolved", key, None, seq, time, None, None, None, None, None, message)
            for name in names
        ]


class Watched(Protocol):
    """A key, as far as its silence goes."""

    key: str
    seq: int
    session: Session | None

    @property
    def spacing(self) -> float | None: ...


class Silences:
    """Finds the keys that fall silent. It holds only when each is due, so the keys may be out of memory."""

    def __init__(self, events: list[Placed]) -> None:
        """It adds its events to that list."""
        self.events = events
        self._due: dict[str, tuple[int, int]] = {}  # key: its source, and when
        self._timers = Timers()
        self._unclaimed: set[str] = set()  # those that no live source times yet

    def watch(self, key: str, alerts: Sequence[Alert], silence: Silence | None, delay: int = 0) -> None:
        """Call it whenever the key's `silence` has changed, and for each stored key at a start.

        `delay` is the time that will not have counted by then, as it is outside the key's session.
        """
        if silence is None or silence.source is None:
            self._unclaimed.add(key)
            self._due.pop(key, None)
            return
        self._unclaimed.discard(key)
        if (due := silence.due(alerts)) is None:
            self._due.pop(key, None)
        else:
            self._due[key] = silence.source, due + delay
            self._timers.set(key, silence.source, due + delay)

    def hear(
        self, series: Watched, alerts: Sequence[Alert], silence: Silence, ticks: Ticks, batch: Batch
    ) -> Iterator[Ticks]:
        """The ticks, cut around each that ends a silence, so that its events have the key's `seq` then."""
        uptime, start = batch.uptime, 0
        dated, learns = ticks.times.dtype.kind == "M", _UNUSUAL in [a.condition for a in alerts]
        if (dated or bool(uptime)) != silence.dated:
            silence.forget(dated or bool(uptime))
        session = series.session
        waited = (
            _waited(silence, uptime, session) / SECOND if uptime and silence.source == batch.source else 0.0
        )
        if session and not dated:  # a plain clock has no zone
            session = replace(session, zone=None)
        for row, time in enumerate(_seconds(ticks.times, dated=dated)):
            gap = whole = silence.gap_to(time if dated or not uptime else math.nan)
            if session and gap > 0:
                gap = float(session.open_before(_nanoseconds(time), _nanoseconds(whole))) / SECOND
            late = () if uptime else [alert for alert in alerts if gap > silence.allowed(alert)]
            if late or (row == 0 and silence.firing):
                position = ticks.positions.item(row)
                if row > start:
                    yield cut(ticks, slice(start, row))
                for alert in sorted(late, key=silence.allowed):
                    if alert.name not in silence.firing:
                        when = as_time(_after(time - whole, silence.allowed(alert), session), dated=dated)
                        self.events.append(
                            (position - 0.5, silence.fire(alert, series.key, series.seq, when))
                        )
                yield cut(ticks, slice(row, start := row + 1))
                when = _wall_time(uptime) if uptime else tick_time(ticks.times[row:start])
                ended = silence.resolve(alerts, series.key, series.seq, when)
                self.events += [(position - 0.5, event) for event in ended]
            if uptime and row == 0:
                # Its own times know better in a backlog, and ours across an outage or for ticks sent in bulk.
                gap = max(gap, waited) if gap <= silence.ordinary else waited
            if learns and gap > 0:
                silence.learn(gap)
        if start < len(ticks.times):
            yield cut(ticks, slice(start, None)) if start else ticks
        silence.source, silence.heard = (batch.source, uptime.listened) if uptime else (None, 0)
        self.watch(series.key, alerts, silence)

    def wakes_for(self, source: int, uptime: Uptime) -> bool:
        return bool(uptime.sources or self._unclaimed) or self._timers.due(source, uptime.listened)

    def calling(self, source: int, uptime: Uptime) -> list[str]:
        """The keys to `check`: those that are due, and those that this source is to time from now on."""
        keys, self._unclaimed = self._unclaimed, set()
        if uptime.sources:
            keys.update(key for key, (own, _) in self._due.items() if own not in uptime.sources)
        for key in self._timers.ringing(source, uptime.listened):
            if (due := self._due.get(key)) and due[1] > uptime.listened:
                self._timers.set(key, *due)
            elif due:
                keys.add(key)
        return sorted(keys)

    def check(
        self, series: Watched, alerts: Sequence[Alert], silence: Silence, source: int, uptime: Uptime
    ) -> None:
        if silence.source != source:
            silence.source, silence.heard = source, uptime.listened
            if not silence.dated:
                silence.forget(True)
            silence.assume(series.spacing)
        reached, delay = silence.heard + _waited(silence, uptime, series.session), 0
        for alert in sorted(alerts, key=silence.allowed):
            if (due := silence.due([alert])) is not None and due <= reached:
                self.events.append(
                    (math.inf, silence.fire(alert, series.key, series.seq, _wall_time(uptime)))
                )
        if series.session and (due := silence.due(alerts)) is not None:
            delay = uptime.listened + series.session.after(uptime.now, due - reached) - uptime.now - due
        self.watch(series.key, alerts, silence, delay)


def _waited(silence: Silence, uptime: Uptime, session: Session | None) -> int:
    """The nanoseconds that count since the key's latest tick, if those that were listened came last."""
    waited = uptime.listened - silence.heard
    return int(session.open_before(uptime.now, waited)) if session else waited


def _after(time: float, span: float, session: Session | None) -> float:
    return session.after(_nanoseconds(time), _nanoseconds(span)) / SECOND if session else time + span


def _nanoseconds(seconds: float) -> int:
    """To the microsecond, as a float has no more digits for a date."""
    return round(seconds * 1e6) * 1000


def _seconds(times: Times, *, dated: bool) -> list[float]:
    """Like `in_seconds`, which costs several times as much for a lone tick."""
    numbers = times.tolist()  # nanoseconds are too fine for a datetime, so they come as integers, or None
    return [math.nan if n is None else n / 1e9 for n in numbers] if dated else numbers


def _wall_time(uptime: Uptime) -> Time:
    return tick_time(np.array([uptime.now // 10**6], "M8[ms]"))
