"""The detector of a limit rule: an `outlook` for each channel that it names, and their verdicts as one."""

import math
from collections.abc import Iterator

import msgspec
import numpy as np

from ...models.crossing import normal_score
from ...models.forecast import Forecast
from ...models.forecaster import Forecaster
from ...numerics.arrays import Floats
from ..durations import SECOND
from ..plan import Rule
from ..records import Records
from . import outlook, trends
from .detector import Verdict, columns_for, number_text, span_text
from .rules import Limit

_FORMAT = 1  # of the arrays in `outlook` and `trends`. A detector that was stored in another begins anew
_NO_BANDS = np.empty((0, 3, 0))
_HOLDS = {outlook.OVER: False, outlook.UNSURE: None, outlook.HOLDS: True}
_URGENCY = {False: 0, None: 1, True: 2}


class _SavedChannel(msgspec.Struct, array_like=True):
    state: bytes
    scales: bytes
    model: bytes | None


class _Saved(msgspec.Struct, array_like=True):
    format: int
    above: bool
    within: int
    channels: dict[str, _SavedChannel]


class LimitDetector:
    """Finds that a channel will probably cross the level in the rule's span, or has."""

    def __init__(self, limit: Limit, rule: Rule, saved: bytes | None) -> None:
        self._limit, self._rule = limit, rule
        self._names: tuple[str, ...] = ()
        self._watched: list[tuple[int, _Channel]] = []  # with their columns
        self._channels: dict[str, _Channel] = {}
        if saved:
            stored = msgspec.msgpack.decode(saved, type=_Saved)
            if (stored.format, stored.above, stored.within) == (_FORMAT, limit.above, limit.within):
                self._channels = {
                    name: _Channel(name, limit, rule, own) for name, own in stored.channels.items()
                }

    def judge(self, records: Records) -> list[Verdict]:
        if records.channels != self._names:
            self._find_channels(records.key, records.channels)
        if len(self._watched) == 1:
            column, channel = self._watched[0]
            return channel.judge(records, column)
        latest = {channel.name: channel.verdict(0) for _, channel in self._watched if channel.has_verdict}
        rows: dict[int, list[Verdict]] = {}
        for column, channel in self._watched:
            for verdict in channel.judge(records, column):
                rows.setdefault(verdict.row, []).append(verdict)
        return list(_most_urgent(latest, rows))

    def _find_channels(self, key: str, names: tuple[str, ...]) -> None:
        self._names, known = names, self._channels
        self._watched = [
            (column, known.get(names[column]) or _Channel(names[column], self._limit, self._rule))
            for column in columns_for(self._limit, key, names)
        ]
        self._channels = {channel.name: channel for _, channel in self._watched}

    def describe(self, verdict: Verdict, observed: float, now: float) -> str:
        limit = self._limit
        level = number_text(limit.level)
        begins = f"{verdict.channel} is {number_text(observed)}" if observed == observed else verdict.channel
        if verdict.probability == 1:
            side = "at" if observed == limit.level else "above" if limit.above else "below"
            return (
                f"{begins}, which is {side} {level}"
                if observed == observed
                else f"{begins} is {side} {level}"
            )
        verb = ("should " if verdict.probability >= 0.5 else "may ") + (
            "pass" if limit.above else "fall below"
        )
        channel, wait = self._channels.get(verdict.channel or ""), verdict.expected - now
        if channel and not channel.timed:
            when = f"within {limit.within / SECOND:,.0f} ticks"
        elif not wait > 0:
            when = "soon"
        else:
            when = f"in about {span_text(wait) if channel and channel.dated else number_text(wait)}"
        return f"{begins}{' and' * (observed == observed)} {verb} {level} {when}"

    def to_bytes(self) -> bytes:
        channels = {name: channel.saved() for name, channel in self._channels.items()}
        return msgspec.msgpack.encode(_Saved(_FORMAT, self._limit.above, self._limit.within, channels))


def _most_urgent(latest: dict[str, Verdict], rows: dict[int, list[Verdict]]) -> Iterator[Verdict]:
    """At each row with news, the verdict of the channel that is then in most danger."""
    for row in sorted(rows):
        latest.update((verdict.channel or "", verdict) for verdict in rows[row])
        worst = max(latest.values(), key=lambda one: (_URGENCY[one.holds], one.probability, one.channel))
        yield worst._replace(row=row)


class _Channel:
    """Runs `outlook.scan`, and does for it what compiled code cannot."""

    def __init__(self, name: str, limit: Limit, rule: Rule, saved: _SavedChannel | None = None) -> None:
        within, sign, settings = limit.within / SECOND, 1 if limit.above else -1, rule.settings
        self.name, self._zone, self._model = name, settings.timezone, None
        self._state, self._scales = outlook.new_outlook(within), trends.new_scales(within)
        self._scan, self._note_coarse = outlook.entries()
        if saved:
            self._state.view(np.uint8)[:] = np.frombuffer(saved.state, np.uint8)
            self._scales.view(np.uint8)[:] = np.frombuffer(saved.scales, np.uint8)
            self._model = Forecaster.from_bytes(saved.model) if saved.model else None
        own = self._own = self._state[0]
        bound = rule.bounds(name)[limit.above]
        room = math.inf if bound is None else sign * (bound - limit.level)
        ruled = {
            "sign": sign,
            "limit": sign * limit.level,
            "inclusive": limit.inclusive,
            "clear": math.nan if limit.clear is None else sign * limit.clear,
            "within": within,
            "threshold": limit.probability,
            "level": settings.level,
            "score": normal_score(settings.level),
            "reachable": room > 0 or (room == 0 and limit.inclusive),
            "horizon": settings.horizon,
        }
        before = self._state.tobytes()
        for field, value in ruled.items():
            own[field] = value
        if self._state.tobytes() != before:  # the rule was edited, so a verdict is due
            own["coarse"][0], own["holds"] = 0, -1
        self._near = False

    @property
    def timed(self) -> bool:
        return bool(self._own["timed"])

    @property
    def dated(self) -> bool:
        return bool(self._own["dated"])

    @property
    def has_verdict(self) -> bool:
        return bool(self._own["holds"] >= 0)

    def judge(self, records: Records, column: int) -> list[Verdict]:
        times, values = records.times, records.observed[:, column]
        dated, times, verdicts, row = times.dtype.kind == "M", times.view(np.int64), [], 0
        self._near = self._near and bool(self._own["near"])
        bands = _bands(records.forecast, column) if self._near else _NO_BANDS
        while (row := self._scan(self._state, self._scales, times, dated, values, bands, row)) >= 0:
            own = self._own
            stop, own["stop"], self._near = int(own["stop"]), 0, bool(own["near"])
            if stop & outlook.FORECAST:
                bands = _bands(records.forecast, column)
            if stop & outlook.BARS:
                self._forecast_bars()
            if stop & outlook.VERDICT:
                verdicts.append(self.verdict(row))
                row += 1
        return verdicts

    def verdict(self, row: int) -> Verdict:
        probability, *times = self._own["told"].tolist()
        return Verdict(row, _HOLDS[self._own["holds"]], self.name, probability, *times * self.timed)

    def _forecast_bars(self) -> None:
        """Bring the bars' model up to date. It is made from the kept bars when the limit comes near."""
        own = self._own
        bars, learnt, length = int(own["bars"]), int(own["learnt"]), float(own["length"])
        if not learnt or bars - learnt > outlook.IDLE_BARS:
            self._model = None
        if not own["wanted"]:
            return
        if self._model is None:
            steps = math.ceil(own["within"] / length)
            self._model = Forecaster(steps, own["level"], window=outlook.KEPT_BARS, timezone=self._zone)
            learnt = max(bars - outlook.KEPT_BARS, 0)
        new = np.arange(learnt, bars)
        starts = own["ends"] + (new - bars - 1) * length if self.dated else None
        forecast = self._model.update_many(own["highs"][new % outlook.KEPT_BARS, None], times=starts)
        own["learnt"] = bars
        self._note_coarse(self._state, _bands(forecast, 0)[-1])

    def saved(self) -> _SavedChannel:
        return _SavedChannel(
            self._state.tobytes(), self._scales.tobytes(), self._model.to_bytes() if self._model else None
        )


def _bands(forecast: Forecast, column: int) -> Floats:
    """(ticks, 3, steps)"""
    value = forecast.value
    bands = np.empty((len(value), 3, value.shape[1]))
    bands[:, 0], bands[:, 1], bands[:, 2] = (
        run[..., column] for run in (value, forecast.lower, forecast.upper)
    )
    return bands
