"""What a file's first rows say about it: their order, and whether they mix several series."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

Order = Literal["oldest first", "newest first", "unordered"]
Moment = int | float | None


def row_order(keys: Sequence[object], times: Sequence[Moment]) -> Order:
    """A few steps back are late ticks or a clock that was reset, and leave the file as it is."""
    last: dict[object, int | float] = {}
    moves: Counter[bool] = Counter()
    for key, time in zip(keys, times, strict=True):
        if time is not None:
            if last.get(key, time) != time:
                moves[time > last[key]] += 1
            last[key] = time
    if moves[False] > 3 * moves[True]:
        return "newest first"
    return "unordered" if moves[False] >= 10 and 3 * moves[False] > moves[True] else "oldest first"


def restarts(cells: Sequence[str], times: Sequence[Moment]) -> bool:
    """Whether the rows come in one block a label, and time goes one way in each and back between them."""
    rows = [(cell, time) for cell, time in zip(cells, times, strict=False) if time is not None]
    within = Counter(b > a for (x, a), (y, b) in pairwise(rows) if x == y and a != b)
    between = [b > a for (x, a), (y, b) in pairwise(rows) if x != y]
    blocks = len(between) + 1 == len({cell for cell, _ in rows})
    return blocks and len(within) == 1 and bool(between) and within.keys().isdisjoint(between)
