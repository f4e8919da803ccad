"""The detector of the rule `anomaly`: keeps the state of `novelty.py`, and words what it finds."""

import math

import msgspec
import numpy as np

from ...errors import StreamEngineError
from ...numerics.arrays import Record
from ..plan import Rule
from ..records import Records
from . import novelty
from .detector import Verdict, number_text
from .rules import Anomaly

FORMAT = 1  # of `novelty.new_channels`, whose bytes are stored as they are
_HOLDS = {novelty.USUAL: False, novelty.UNUSUAL: True, novelty.SETTLING: None}


class _Saved(msgspec.Struct):
    format: int = FORMAT
    names: tuple[str, ...] = ()
    channels: bytes = b""
    state: int = -1  # none yet, so the first record gets a verdict
    words: str = ""


class AnomalyDetector:
    """Finds spikes, new levels, broken rhythms and stuck values. It reads the values, and no forecast."""

    def __init__(self, anomaly: Anomaly, rule: Rule, saved: bytes | None) -> None:
        was = msgspec.msgpack.decode(saved, type=_Saved) if saved else _Saved()
        if was.format > FORMAT:
            raise StreamEngineError(
                f"this key's anomaly rule was stored in format {was.format}, and this release reads up to "
                f"{FORMAT}; upgrade stream-engine"
            )
        self._names, self._state = was.names, was.state
        self._channels = novelty.new_channels(len(was.names))
        self._channels.view(np.uint8)[:] = np.frombuffer(was.channels, np.uint8)
        # What each of the latest verdicts that hold has found, after what the last one before them did.
        self._findings: list[tuple[Verdict | None, str]] = [(None, was.words)]
        self._scan = novelty.scanner()

    def judge(self, records: Records) -> list[Verdict]:
        if records.channels != self._names:
            self._arrange(records.channels)
        observed, times, filled = records.observed, records.times, records.filled
        bits, dated = times.view(np.int64), times.dtype.kind == "M"
        verdicts: list[Verdict] = []
        row = -1
        while True:
            row, self._state, index = self._scan(
                self._channels, observed, bits, dated, filled, row + 1, self._state
            )
            if row == len(filled):
                return verdicts
            if not verdicts:
                self._findings = [(None, self._findings[-1][1])]
            holds = _HOLDS[self._state]
            verdicts.append(Verdict(row, holds, None if holds is False else self._names[index]))
            if holds:
                self._findings.append((verdicts[-1], _words(self._channels[index])))

    def _arrange(self, names: tuple[str, ...]) -> None:
        had, before = {name: index for index, name in enumerate(self._names)}, self._channels
        self._names, self._channels = names, novelty.new_channels(len(names))
        for index, name in enumerate(names):
            if name in had:
                self._channels[index] = before[had[name]]

    def describe(self, verdict: Verdict, observed: float, now: float) -> str:
        words = next((words for found, words in self._findings if found is verdict), self._findings[0][1])
        value = f"is {number_text(observed)} and " if math.isfinite(observed) else ""
        return f"{verdict.channel} {value}{words}"

    def to_bytes(self) -> bytes:
        saved = _Saved(FORMAT, self._names, self._channels.tobytes(), self._state, self._findings[-1][1])
        return msgspec.msgpack.encode(saved)


def _words(c: Record) -> str:
    """What has just made a channel unusual."""
    cause = c["cause"]
    if cause in (novelty.STUCK, novelty.IDLE) or (cause == novelty.CALM and c["run"] > 3):
        return f"has been stuck for {c['run'] + 1:,} steps"
    if cause in (novelty.HIGH, novelty.LOW):
        way = "risen above" if cause == novelty.HIGH else "fallen below"
        low, high = (number_text(c[end] + c["offset"]) for end in ("low", "high"))
        return f"has {way} its usual " + (low if low == high else f"range of {low} to {high}")
    if cause == novelty.STEP:
        return f"has jumped by {number_text(c['signal'][cause])} in one step, which is more than is usual"
    if cause in (novelty.BEAT, novelty.RHYTHM):
        return f"has broken its rhythm, which repeats every {c['known_lag']} steps"
    if cause in (novelty.HOUR, novelty.HOURS):
        way = "higher" if c["hour_error" if cause == novelty.HOUR else "hours_error"] > 0 else "lower"
        return f"has been {way} than is usual for the time of day"
    if cause == novelty.SWING:
        return f"is {'rising' if c['level'][0] > c['level'][1] else 'falling'} faster than is usual"
    if cause == novelty.CALM:
        return "has become much steadier than is usual"
    if cause in (novelty.ROUGH, novelty.LONG_ROUGH, novelty.ROUGHER):
        return "has become more erratic than is usual"
    up = cause in (novelty.MEAN_HIGH, novelty.MEDIAN_HIGH, novelty.FLOOR)
    up = c["level"][1] > c["level"][2] if cause == novelty.SHIFT else up
    return f"has {'risen' if up else 'fallen'} to an unusual level"
