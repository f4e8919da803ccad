"""What a key keeps for `--future`: its inputs' values by time, and the rows of a file that it holds back."""

from typing import Any, NamedTuple, Self

import numpy as np
from msgspec.structs import astuple

from ...numerics.arrays import Floats
from ..batch import Ticks

MOST_TIMES = 10_000  # in a table; those that came first make way

_NONE = np.empty(0)


class Table(NamedTuple):
    """One input's values in the order of their times. It never changes, so a step can keep it for later."""

    times: Floats = _NONE  # seconds since 1970, or a plain clock's numbers
    values: Floats = _NONE
    arrivals: Floats = _NONE  # counts the values as they came

    def with_newer(self, times: Floats, values: Floats) -> "Table":
        arrivals = self.arrivals.max(initial=0) + np.arange(1, len(times) + 1)
        columns = np.hstack([self, (times, values, arrivals)])
        columns = columns[:, columns[0].argsort(kind="stable")]
        columns = columns[:, np.append(columns[0, 1:] > columns[0, :-1], True)]
        if (extra := columns.shape[1] - MOST_TIMES) > 0:
            columns = columns[:, columns[2] >= np.partition(columns[2], extra)[extra]]
        return Table(*np.ascontiguousarray(columns))

    def at(self, times: Floats) -> Floats:
        """On straight lines between its values, and NaN beyond them."""
        return np.interp(times, self.times, self.values, np.nan, np.nan)

    def extended(self) -> "Table":
        """The last value holds for two of its intervals, as a sensor's next one is still to come."""
        if len(self.times) < 2:
            return self
        until = 3 * self.times[-1] - 2 * self.times[-2]
        return Table(np.append(self.times, until), np.append(self.values, self.values[-1]))


class Known:
    """See `engine.future` for its use."""

    __slots__ = ("held", "latest", "tables")

    def __init__(self) -> None:
        self.tables: dict[str, Table] = {}
        self.held: list[Ticks] = []
        self.latest = -np.inf  # the time of the latest tick from a file

    def add(self, name: str, times: Floats, values: Floats) -> None:
        self.tables[name] = self.tables.get(name, Table()).with_newer(times, values)

    def save(self) -> dict[str, Any] | None:
        if not (self.tables or self.held or self.latest > -np.inf):
            return None
        held = [
            (t.positions.tolist(), t.times.dtype.str, t.times.tobytes(), _bytes(t.values), *astuple(t)[4:])
            for t in self.held
        ]
        tables = {name: _bytes(table) for name, table in self.tables.items()}
        return {"tables": tables, "held": held, "latest": self.latest}

    @classmethod
    def restore(cls, key: str, saved: dict[str, Any]) -> Self:
        known = cls()
        known.tables = {name: Table(*_floats(data, 3)) for name, data in saved["tables"].items()}
        known.latest = saved["latest"]
        for positions, kind, times, values, channels, inputs, own_times in saved["held"]:
            arrays = np.array(positions), np.frombuffer(times, kind).copy(), _floats(values, len(positions))
            known.held.append(Ticks(key, *arrays, tuple(channels), tuple(inputs), own_times))
        return known


def _bytes(numbers: Any) -> bytes:
    return np.asarray(numbers, "<f8").tobytes()


def _floats(data: bytes, rows: int) -> Floats:
    return np.frombuffer(data, "<f8").reshape(rows, -1).astype(np.float64)
