"""A key's ticks on their way from rows to columns."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from stream_engine.engine.batch import Ticks, Times
from stream_engine.engine.keys.columns import Names


class Run:
    """Consecutive ticks of one key that bring no new field and no other kind of time."""

    __slots__ = ("channels", "inputs", "key", "names", "positions", "rows", "time_type", "times")

    def __init__(self, key: str, time_type: type, names: Iterable[str], inputs: Names) -> None:
        self.key = key
        self.time_type = time_type
        self.channels, self.inputs = roles(dict.fromkeys(names), inputs)
        self.names = frozenset(self.channels + self.inputs)
        self.positions: list[int] = []
        self.times: list[int | float] = []
        self.rows: list[dict[str, float]] = []

    def ticks(self) -> Ticks:
        columns = self.channels + self.inputs
        values = [row.get(name, math.nan) for row in self.rows for name in columns]
        return Ticks(
            key=self.key,
            positions=np.array(self.positions),
            times=as_times(self.times, self.time_type),
            values=np.array(values).reshape(len(self.rows), len(columns)),
            channels=self.channels,
            inputs=self.inputs,
            own_times=self.time_type is not type(None),
        )


def roles(names: Iterable[str], inputs: Names) -> tuple[Names, Names]:
    if not inputs:
        return tuple(names), ()
    return tuple(name for name in names if name not in inputs), tuple(n for n in names if n in inputs)


def as_times(times: Sequence[int | float], time_type: type) -> Times:
    return np.array(times, float) if time_type is float else np.array(times, np.int64).view("M8[ns]")
