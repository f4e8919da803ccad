"""One key's alerts: each turns its detector's verdicts into an event when it starts, and one when it ends."""

import math
from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import force_setattr, replace

from ...errors import quoted
from ..batch import Remarks, in_seconds
from ..durations import SECOND
from ..plan import Rule
from ..records import Records
from .anomaly import AnomalyDetector
from .detector import Detector, Verdict, columns_for, number_text
from .events import Event, Placed, Standing, as_time, tick_time
from .limit import LimitDetector
from .rules import Alert, Anomaly, Limit, Silent
from .silence import Silence

_NOTHING_YET = Verdict(0, None)


class SavedAlert(Struct):
    """How a limit or `anomaly` stands for one key."""

    name: str
    condition: Limit | Anomaly
    firing: bool = False
    channel: str | None = None  # for which it fires
    since: float = math.nan  # when the condition began to hold, while it has yet to fire
    verdict: Verdict = _NOTHING_YET  # the latest
    detector: bytes | None = None  # None until it has seen the key's past

    @property
    def standing(self) -> Standing:
        _, _, channel, *figures = self.verdict
        return Standing(self.name, self.firing, channel or self.channel, *figures)


class _Watch:
    """The state machine of one such alert. The margin that keeps it from flapping is its detector's."""

    def __init__(self, alert: Alert, condition: Limit | Anomaly, rule: Rule, saved: Sequence[SavedAlert]):
        alike = [was for was in saved if _subject(was.condition) == _subject(condition)]
        was = next((was for was in alike if was.name == alert.name), None)
        self.state = replace(was, condition=condition) if was else SavedAlert(alert.name, condition)
        # An edited rule keeps what was learnt of the key. A verdict on another level is of no use.
        kin = [one for one in ([was] if was else alike) if _span(one.condition) == _span(condition)]
        learnt = kin[0].detector if kin else None
        if kin and _level(kin[0].condition) == _level(condition):
            self.state.verdict = kin[0].verdict
        else:
            self.state.verdict, self.state.since = _NOTHING_YET, math.nan
        self.taught, self.state.detector = learnt is not None, None
        self.detector: Detector = (
            LimitDetector(condition, rule, learnt)
            if isinstance(condition, Limit)
            else AnomalyDetector(condition, rule, learnt)
        )
        self.waiting = self.state.verdict.holds is True and not self.state.firing
        self.standing = self.state.standing
        self.replaced: list[tuple[int, Standing]] = []  # by the latest `follow`, as in `Records`
        self._hold = alert.hold / SECOND

    def follow(self, verdicts: Sequence[Verdict], records: Records, events: list[Placed] | None) -> None:
        """With no `events` to add to, it neither starts nor ends."""
        state, start, self.replaced = self.state, 0, []
        for verdict in verdicts:
            if self.waiting:
                self._wait(records, start, verdict.row, events)
            state.verdict, start = verdict, verdict.row
            self.waiting = bool(verdict.holds) and not state.firing
            if not self.waiting:
                state.since = math.nan
            if state.firing and not (verdict.holds or verdict.holds is None or events is None):
                state.firing = False
                events.append(self._event(records, start))
            self._restate(start)
        if self.waiting:
            self._wait(records, start, len(records.times), events)

    def _restate(self, row: int) -> None:
        if row:
            self.replaced.append((row, self.standing))
        self.standing = self.state.standing

    def _wait(self, records: Records, start: int, stop: int, events: list[Placed] | None) -> None:
        """Fire at the first of these rows by which the condition has held for long enough."""
        state = self.state
        for row, now in enumerate(in_seconds(records.times[start:stop]).tolist(), start):
            if math.isnan(now):  # with no clock, a step stands for a second
                now = float(records.first_seq + row)
            if math.isnan(state.since):
                state.since = now
            elif now < state.since:  # either time may be wrong, so the next record begins again
                state.since = math.nan
            if (not self._hold or now - state.since >= self._hold) and events is not None:
                state.firing, state.channel, state.since = True, state.verdict.channel, math.nan
                self.waiting = False
                events.append(self._event(records, row))
                self._restate(row)
                return

    def _event(self, records: Records, row: int) -> Placed:
        state, verdict, times = self.state, self.state.verdict, records.times[row : row + 1]
        known = state.channel in records.channels
        observed = (
            records.observed.item(row, records.channels.index(state.channel or "")) if known else math.nan
        )
        if state.firing:
            words = self.detector.describe(verdict, observed, in_seconds(times).item())
        else:
            words = f"{state.name!r} is over"
            words += "" if math.isnan(observed) else f", and {state.channel} is {number_text(observed)}"
        expected, earliest, latest = (
            as_time(seconds, dated=times.dtype.kind == "M") if state.firing else None
            for seconds in (verdict.expected, verdict.earliest, verdict.latest)
        )
        return records.positions.item(row), Event(
            state.name,
            "firing" if state.firing else "resolved",
            records.key,
            state.channel,
            records.first_seq + row,
            tick_time(times),
            observed if math.isfinite(observed) else None,
            None if math.isnan(verdict.probability) else round(float(verdict.probability), 4),
            expected,
            earliest,
            latest,
            f"{records.key}: {words}",
        )


def _subject(condition: Limit | Anomaly) -> str | None:
    return condition.channel if isinstance(condition, Limit) else None


def _span(condition: Limit | Anomaly) -> object:
    return (condition.above, condition.within) if isinstance(condition, Limit) else None


def _level(condition: Limit | Anomaly) -> float | None:
    return condition.level if isinstance(condition, Limit) else None


class KeyAlerts:
    """All that watch one key, brought into line with what was stored of an earlier run's."""

    def __init__(
        self, alerts: Sequence[Alert], rule: Rule, saved: Sequence[SavedAlert], silence: Silence | None
    ) -> None:
        self._watches = [
            _Watch(alert, alert.condition, rule, saved)
            for alert in alerts
            if not isinstance(alert.condition, Silent)
        ]
        self.silent = [alert for alert in alerts if isinstance(alert.condition, Silent)]
        self.silence = silence or Silence()
        # Those that were firing when their rule was removed. They end at the key's next record.
        going_on = {(watch.state.name, _subject(watch.state.condition)) for watch in self._watches}
        self._removed = [
            replace(was, detector=None)
            for was in saved
            if was.firing and (was.name, _subject(was.condition)) not in going_on
        ]
        self._unheeded = [name for name in self.silence.firing if all(a.name != name for a in self.silent)]
        self.untaught = not all(watch.taught for watch in self._watches)
        self.muted = False  # the records are of a past that nobody is to be told about
        self.events: list[Placed] = []  # for the engine to take
        self.restate()

    def restate(self) -> None:
        self.standings = tuple([watch.standing for watch in self._watches])
        if self.silent:
            self.standings += tuple(Standing(a.name, a.name in self.silence.firing) for a in self.silent)

    def note_absent(self, key: str, channels: Sequence[str], remarks: Remarks) -> None:
        """A rule's channel may be misspelt."""
        for state in (watch.state for watch in self._watches):
            if isinstance(state.condition, Limit) and not columns_for(state.condition, key, channels):
                text = f"Alert {state.name!r} does not watch key {key!r}, which has only {quoted(channels)}."
                remarks.note(f"alert {state.name}", text)

    def teach(self, past: Iterable[Records]) -> None:
        """Show records from before they were added to the detectors that have seen none."""
        new = [watch for watch in self._watches if not watch.taught]
        for records in past:
            for watch in new:
                watch.follow(watch.detector.judge(records), records, None)
        for watch in new:
            watch.taught = True
        self.untaught = False
        self.restate()

    def judge(self, records: Records) -> None:
        """It gives them their standings, since nothing else has seen them yet."""
        if (self._removed or self._unheeded) and not self.muted:
            self._end_removed(records)
        for watch in self._watches:
            if (verdicts := watch.detector.judge(records)) or watch.waiting:
                watch.follow(verdicts, records, None if self.muted else self.events)
                self.restate()
                force_setattr(records, "replaced", (*records.replaced, *watch.replaced))
        force_setattr(records, "standings", self.standings)

    def _end_removed(self, records: Records) -> None:
        key, time = records.key, tick_time(records.times[:1])
        for name, channel in [
            *((w.name, w.channel) for w in self._removed),
            *dict.fromkeys(self._unheeded).items(),
        ]:
            message = f"{key}: {name!r} is no longer a rule"
            event = Event(
                name, "resolved", key, channel, records.first_seq, time, None, None, None, None, None, message
            )
            self.events.append((records.positions.item(0), event))
        self.silence.firing = [name for name in self.silence.firing if name not in self._unheeded]
        self._removed, self._unheeded = [], []

    def save(self) -> tuple[list[SavedAlert], Silence | None]:
        saved = [
            replace(
                watch.state,
                verdict=_plain(watch.state.verdict),
                detector=watch.detector.to_bytes() if watch.taught else None,
            )
            for watch in self._watches
        ]
        return saved + self._removed, self.silence if self.silent or self._unheeded else None


def _plain(verdict: Verdict) -> Verdict:
    """Without its row, which depends on how the records were cut, and without numpy's types."""
    _, holds, channel, *figures = verdict
    return Verdict(0, None if holds is None else bool(holds), channel, *map(float, figures))


def stored_standings(
    alerts: Sequence[Alert], saved: Sequence[SavedAlert], silence: Silence | None
) -> tuple[Standing, ...]:
    """Those of a key that is not in memory."""
    known = {was.name: was.standing for was in saved}
    known |= {name: Standing(name, True) for name in (silence.firing if silence else ())}
    return tuple(known.get(alert.name) or Standing(alert.name) for alert in alerts)
