"""What a file's first rows say about it: their order, and whether they mix several series."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Literal

from stream_engine.engine.wording import quoted
from stream_engine.errors import UsageError

from . import names
from .tables.numbers import looks_numeric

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


def refuse_mixed_series(labels: Mapping[str, Sequence[str]], times: Sequence[Moment]) -> None:
    """Stop if a column of labels tells apart series that, without --key, would be learnt as one.

    `labels` has each column's cells, row by row with `times`, then any seen further on in the file.
    """
    timed = [time for time in times if time is not None]
    times_repeat = len(timed) > 0 and 3 * len(set(timed)) <= 2 * len(timed)
    for name in sorted(labels, key=names.names_a_series, reverse=True):
        cells = labels[name]
        distinct = [label for label, count in Counter(cells).items() if label and count > 1]
        pairs = {pair for pair in zip(cells, times, strict=False) if pair[1] is not None}
        explains_repeats = times_repeat and len(pairs) >= 0.99 * len(timed)
        named = names.names_a_series(name) and (names.is_id(name) or not any(map(looks_numeric, distinct)))
        if len(distinct) > 1 and (named or explains_repeats or restarts(cells, times)):
            raise several_series(name, distinct)


def restarts(cells: Sequence[str], times: Sequence[Moment]) -> bool:
    """Whether the rows come in one block a label, and time goes one way in each and back between them."""
    rows = [(cell, time) for cell, time in zip(cells, times, strict=False) if time is not None]
    within = Counter(b > a for (x, a), (y, b) in pairwise(rows) if x == y and a != b)
    between = [b > a for (x, a), (y, b) in pairwise(rows) if x != y]
    blocks = len(between) + 1 == len({cell for cell, _ in rows})
    return blocks and len(within) == 1 and bool(between) and within.keys().isdisjoint(between)


def several_series(column: str, labels: Sequence[str]) -> UsageError:
    return UsageError(
        f"column {column!r} holds several series ({quoted(labels, 3)}); "
        f"add --key {column!r}, or --key none to learn them as one."
    )
