"""The facts behind each key's verdict: its scores, silence and alerts. The page puts them in words."""

import math
import time
from collections.abc import Sequence

import numpy as np
from msgspec.structs import asdict

from ..engine.alerts.detector import columns_for
from ..engine.alerts.events import Standing
from ..engine.alerts.rules import Alert, Limit, Silent, for_key
from ..engine.batch import in_seconds
from ..engine.durations import SECOND
from .history import History, HistoryCache

_NEAR = 0.25  # a limit that is this likely to be crossed is listed before it fires
_DEVIATIONS, _FEWEST_TRIALS = 3, 50  # before coverage is said to be off
_GRACE = 2.0  # seconds after a delivery in which a key is not silent, however old its ticks are
_SILENT_PAUSES = 5  # for a key with no dates


class Survey:
    """Judges keys at one moment: the wall clock's if the run is `live`, and else its last record's."""

    def __init__(self, alerts: Sequence[Alert], cache: HistoryCache, live: bool) -> None:
        self._alerts, self._live = alerts, live
        self._monotonic = time.monotonic() if live else cache.heard
        dated = isinstance(cache.newest, np.datetime64)
        self._now = time.time() if live else float(in_seconds(cache.newest)) if dated else math.nan

    def status(self, history: History, *, every_alert: bool = False) -> dict[str, object]:
        """What does not apply is left out, so that a list of thousands stays short."""
        latest, coverage = history.latest, history.coverage
        off = [
            _miscoverage(*counts, latest.level)
            for counts in zip(coverage, history.trials.tolist(), strict=True)
        ]
        # Where values repeat, even an interval of no width holds more of them than its aim.
        repeats = [history.repeats(channel) if side > 0 else 0 for channel, side in enumerate(off)]
        off = [side * (share < latest.level) for side, share in zip(off, repeats, strict=True)]
        steady = [share == 1 for share in repeats]
        rules = [
            (standing, alert)
            for standing in latest.standings
            if every_alert or standing.firing or standing.probability >= _NEAR
            for alert in for_key(self._alerts, latest.key)
            if alert.name == standing.alert  # a recovered record may be of rules that have gone
        ]
        alerted = any(standing.firing and isinstance(alert.condition, Silent) for standing, alert in rules)
        silent = self._silence(history, alerted)
        optional = {
            "learning": not latest.forecast.ready[0],
            "miscoverage": any(off) and off,
            "steady": any(steady) and steady,
            "spiky": any(spiky := history.spiky) and spiky,
            "silent": silent,
            "alerts": [_alert(history, *rule, self._present(history, silent)) for rule in rules],
        }
        always = {
            "key": latest.key,
            "channels": latest.channels,
            "skill": history.skill,
            "coverage": coverage,
        }
        return always | {name: value for name, value in optional.items() if value}

    def _present(self, history: History, silent: float | None) -> float:
        """The time now, by the key's own clock: a backlog's or a wrong one may be far from the wall's."""
        last: float = history.times.item(-1)
        if history.latest.times.dtype.kind != "M":
            return last
        on_time = self._live and self._now - last < history.longest_gap
        return max(last, self._now) if silent or on_time else last

    def _silence(self, history: History, alerted: bool) -> float | None:
        """The seconds since its last tick, if that is unusually long or an alert says that it is.

        Old dates alone are no silence while ticks keep coming, as from a backlog or a wrong clock.
        """
        latest, quiet = history.latest, self._monotonic - history.arrivals.latest
        pause = min(history.arrivals.pauses)
        if quiet <= _GRACE + 2 * pause and not alerted:
            return None
        if latest.times.dtype.kind != "M" or np.isnat(latest.last_seen[0]):
            return quiet if self._live and (alerted or 0 < _SILENT_PAUSES * pause < quiet) else None
        age = self._now - latest.last_seen.item(0) / SECOND
        if alerted:
            return max(age, quiet)
        listed = latest.target_times
        closed = (
            listed is not None and listed[0, 0].item() and self._now < listed[0, :2].max().item() / SECOND
        )
        return age if not (closed or age <= latest.steps[0]) and age > history.longest_gap else None


def _alert(history: History, standing: Standing, alert: Alert, present: float) -> dict[str, object]:
    latest, condition = history.latest, alert.condition
    found = asdict(standing) | {"kind": type(condition).__name__.lower()}
    if not isinstance(condition, Limit):
        return found | {"reason": history.reasons.get(standing.alert)}
    return found | {
        "near": standing.probability >= _NEAR,
        "level": condition.level,
        "above": condition.above,
        "columns": columns_for(condition, latest.key, latest.channels),
        "wait": standing.expected - present,
        "dated": latest.times.dtype.kind == "M",
    }


def _miscoverage(coverage: float, trials: float, level: float) -> int:
    """-1 if low and 1 if high: values fell outside half as often again as they should, or half as often."""
    off = coverage - level
    if trials < _FEWEST_TRIALS or abs(off) <= _DEVIATIONS * math.sqrt(level * (1 - level) / trials):
        return 0
    return (1 if off > 0 else -1) if abs(off) > (1 - level) / 2 else 0
