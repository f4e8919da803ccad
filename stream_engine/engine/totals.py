"""The stage of `--total`: each channel's sum over the rest of this period, and over the next."""

from collections.abc import Callable

import msgspec
import numpy as np
from msgspec.structs import replace

from ..errors import UsageError
from ..models.settings import Bounds, Settings
from ..models.times import as_seconds, offsets_of
from .batch import in_seconds
from .durations import DAY, SECOND, duration_text, parse_duration
from .records import PERIODS, Records, Totals


def period_of(text: str, step: int | None) -> int:
    """In nanoseconds. `step` is that of any bars."""
    period = DAY if text == "day" else parse_duration("--total", text)
    if step and step > period:
        raise UsageError(f"--total {text} is shorter than a step of {duration_text(step)}; shorten --every.")
    return period


class TotalStage:
    """Expects each period to be like the last."""

    def __init__(
        self,
        period: int,
        settings: Settings,
        bars: bool,
        bounds: Callable[[str], Bounds],
        saved: bytes | None,
    ) -> None:
        self._period, self._zone, self._bars = period / SECOND, settings.timezone, bars
        self._past: list[tuple[float, dict[str, float]]] = msgspec.msgpack.decode(saved) if saved else []

    def process(self, records: Records) -> Records:
        dated, now = records.times.dtype.kind == "M", in_seconds(records.times)
        changes, offsets = offsets_of(self._zone if dated else None)
        local = now + offsets[np.searchsorted(changes, now, "right") - 1]
        ends = (local[:, None] // self._period + np.arange(1, PERIODS + 1)) * self._period
        if dated:
            ends = as_seconds(ends.ravel().astype("M8[s]"), self._zone, np.nan).reshape(ends.shape)
        first = np.minimum(now + (not self._bars) * np.nan_to_num(records.steps), ends[:, 0])
        starts, value = (
            np.column_stack([first, ends[:, 0]]),
            np.empty((len(now), PERIODS, len(records.channels))),
        )
        for row, (time, observed) in enumerate(zip(now.tolist(), records.observed.tolist(), strict=True)):
            self._past = [tick for tick in self._past if tick[0] > time - self._period]
            self._past.append((time, dict(zip(records.channels, observed, strict=True))))
            past = np.array([[tick.get(name, 0.0) for name in records.channels] for _, tick in self._past])
            rest = [when + self._period < ends[row, 0] + 1e-3 * self._bars for when, _ in self._past]
            value[row] = np.nansum(past[rest], axis=0), np.nansum(past, axis=0)
        edges = [
            np.rint(edge * 1e6).astype("M8[us]").astype("M8[ns]") if dated else edge
            for edge in (starts, ends)
        ]
        unknown = np.full(value.shape, np.nan)
        return replace(records, totals=Totals(edges[0], edges[1], value, unknown, unknown))

    def to_bytes(self) -> bytes:
        return msgspec.msgpack.encode(self._past)
