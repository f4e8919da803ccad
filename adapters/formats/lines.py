"""A batch as lines of text in the order of its ticks, a piece at a time."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, chain

import numpy as np

from stream_engine.engine.ports import Digits
from stream_engine.engine.records import Records

from .fields import Group, groups
from .templates import Lines

NUMBERS_AT_ONCE = 8192  # forecasts, whose text stays in the processor's cache

# Given a group, it returns what spells a piece of that group: equally many lines for each record.
Speller = Callable[[Group], Callable[[Group], Lines]]


def lines(batch: Sequence[Records], digits: Digits, speller: Speller) -> Iterator[Lines]:
    if not (alike := groups(batch, digits)):
        return
    spells = [*map(speller, alike)]
    most = max(len(alike) * NUMBERS_AT_ONCE // max(group.horizon * group.width for group in alike), 1)
    order = np.concatenate([group.positions for group in alike]).argsort(kind="stable")
    firsts = [*accumulate((len(group.positions) for group in alike), initial=0)]
    for start in range(0, len(order), most):
        rows = order[start : start + most]
        if len(alike) == 1:
            yield spells[0](alike[0].piece(rows))
            continue
        texts: list[list[bytes]] = []
        places = []
        for group, spell, first in zip(alike, spells, firsts, strict=False):
            if len(own := np.flatnonzero((rows >= first) & (rows < first + len(group.positions)))):
                texts.append(spell(group.piece(rows[own] - first)).split())
                places.append(own.repeat(len(texts[-1]) // len(own)))
        every = [*chain.from_iterable(texts)]
        yield Lines.of([every[line] for line in np.concatenate(places).argsort(kind="stable").tolist()])
