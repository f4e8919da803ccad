"""Records as plain columns: one row for each record and channel, four columns for each step ahead."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_engine.engine.batch import Positions, Times
from stream_engine.engine.records import Records, source_order
from stream_engine.models.forecast import CANDIDATES

Column = NDArray[Any]

MODEL_NAMES = np.array(CANDIDATES, dtype=object)
_FACTS = ["key", "seq", "time", "step", "level", "ready", "channel", "observed", "skill", "surprise", "model"]
_AHEAD = ["time", "value", "lower", "upper"]
_LAST_NANOSECOND = 9.22337e18  # datetime64[ns] ends in 2262


class Labels(NamedTuple):
    """A column of text, in which few texts recur."""

    texts: Sequence[str]
    codes: Positions


def column_names(horizon: int) -> list[str]:
    return _FACTS + [f"{name}_{step}" for step in range(1, horizon + 1) for name in _AHEAD]


class Rows:
    """A batch in the order of its ticks. Steps past a key's own horizon are empty."""

    def __init__(self, batch: Sequence[Records], horizon: int) -> None:
        self._horizon = horizon
        self._keys = [records.key for records in batch]
        self._channels = [name for records in batch for name in records.channels]
        self._levels = np.array([records.level for records in batch])
        widths = np.array([len(records.channels) for records in batch])
        lengths = np.array([len(records.times) for records in batch])
        ticks = source_order([records.positions for records in batch])
        # Each row's records, and its tick and channel within them.
        owner = np.arange(len(batch)).repeat(lengths)[ticks]
        self._owner, ticks = owner.repeat(widths[owner]), ticks.repeat(widths[owner])
        tick = ticks - _starts(lengths)[self._owner]
        channel = np.arange(len(ticks)) - _starts(widths[owner]).repeat(widths[owner])
        cells = _starts(lengths * widths)[self._owner] + tick * widths[self._owner] + channel
        self._channel = _starts(widths)[self._owner] + channel
        self._seq = np.array([records.first_seq for records in batch])[self._owner] + tick
        self._bits = np.concatenate([records.times.view(np.int64) for records in batch])[ticks]
        self._dated = np.array([records.times.dtype.kind == "M" for records in batch])[self._owner]
        self._step = np.concatenate([records.steps for records in batch])[ticks]
        self._ready = np.concatenate([records.forecast.ready for records in batch])[ticks]
        parts = [_cells(records, horizon) for records in batch]
        self._numbers = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1).take(cells, axis=1)
        self._reach = np.array([records.forecast.value.shape[1] for records in batch])[self._owner]

    def times(self, *, dated: bool) -> Times:
        """(1 + horizon, rows): each tick's time, then those of its forecasts. Times of the other kind are
        empty, as are all that are unknown."""
        steps = np.arange(self._horizon + 1)[:, None]
        ahead = steps * self._step
        ahead[0] = 0
        ahead[(steps > self._reach) | (self._dated != dated)] = np.nan
        if not dated:
            return np.asarray(np.where(self._dated, np.nan, self._bits.view(float)) + ahead)
        ahead = np.rint(ahead * 1e9)
        ahead[self._bits.clip(0) + ahead > _LAST_NANOSECOND] = np.nan
        return np.asarray(self._bits.view("M8[ns]") + ahead.astype("m8[ns]"))

    def time_texts(self) -> Column:
        """`times` of both kinds, through `time_text`."""
        if self._dated.all() or not self._dated.any():
            return time_text(self.times(dated=bool(self._dated[0])))
        return np.where(self._dated, time_text(self.times(dated=True)), time_text(self.times(dated=False)))

    def columns(self, times: Column) -> Iterator[Column | Labels]:
        """In the order of `column_names`. `times` is `self.times` as the format holds them."""
        observed, skill, surprise, model = self._numbers[:4]
        yield from (Labels(self._keys, self._owner), self._seq, times[0], self._step)
        yield from (self._levels[self._owner], self._ready, Labels(self._channels, self._channel))
        yield from (observed, skill, surprise, Labels(CANDIDATES, model.astype(np.intp)))
        for step, ahead in enumerate(self._numbers[4:].reshape(self._horizon, 3, -1), 1):
            yield from (times[step], *ahead)


def _starts(lengths: Positions) -> Positions:
    return np.cumsum(lengths) - lengths


def _cells(records: Records, horizon: int) -> Column:
    """(4 + 3 x horizon, ticks x channels): what differs from channel to channel."""
    forecast = records.forecast
    cells = np.empty((4 + 3 * horizon, *records.observed.shape))
    cells[0], cells[1], cells[2] = records.observed, forecast.skill, forecast.surprise
    cells[3] = forecast.model_index
    for first, ahead in enumerate((forecast.value, forecast.lower, forecast.upper), 4):
        end = 4 + 3 * min(ahead.shape[1], horizon)  # a recovered journal may have had a longer one
        cells[first:end:3] = ahead[:, :horizon].transpose(1, 0, 2)
    cells[end:] = np.nan
    return cells.reshape(len(cells), -1)


def python_columns(
    batch: Sequence[Records], horizon: int, label: Callable[[str], object] = str, empty: object = None
) -> list[list[Any]]:
    """The columns as lists for a text format, with `empty` wherever nothing is known."""
    rows = Rows(batch, horizon)
    columns = []
    for column in rows.columns(rows.time_texts()):
        if isinstance(column, Labels):
            column = np.fromiter(map(label, column.texts), object)[column.codes]
        cells = column.tolist()
        if empty is not None and column.dtype.kind in "fO":
            unknown = ~np.isfinite(column) if column.dtype.kind == "f" else np.equal(column, np.array(None))
            for row in np.flatnonzero(unknown).tolist():
                cells[row] = empty
        columns.append(cells)
    return columns


def time_text(times: Times) -> Column:
    """Times as Python objects for text formats: RFC 3339, the number of a plain clock, or None."""
    if times.dtype.kind != "M":
        return np.where(np.isnan(times), np.array(None), times)
    # Target times repeat from one record to the next, and formatting is the costly part.
    distinct, where = np.unique(times.view(np.int64), return_inverse=True)
    texts = np.datetime_as_string(distinct.view(times.dtype)).tolist()
    spelt = [None if text == "NaT" else text.rstrip("0").rstrip(".") + "Z" for text in texts]
    return np.array(spelt, dtype=object)[where]
