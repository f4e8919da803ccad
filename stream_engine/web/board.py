"""The trails of the keys that ticked last, in bounded memory and at little cost for each batch."""

import asyncio
from collections import OrderedDict
from collections.abc import Sequence
from itertools import groupby

from ..engine.limits import Capacity
from ..engine.records import Records, shape
from .trail import Trail

# numpy costs as much for one record as for dozens, so a key's records wait to be taken in together.
_MOST_PARTS = 64
# But they hold on to their batches, so none waits while more forecast values than this pass.
_MOST_VALUES = 200_000
_KEYS_AT_ONCE = 50  # between two turns of the event loop


class Board:
    def __init__(self, capacity: Capacity, horizon: int) -> None:
        self._capacity = capacity
        self._patience = _MOST_VALUES // horizon
        self._trails: OrderedDict[str, Trail] = OrderedDict()  # the longest silent first
        self._waiting: OrderedDict[str, tuple[int, list[Records]]] = OrderedDict()  # since which `_seen`
        self._seen = self._channels = 0

    def add(self, batch: Sequence[Records]) -> None:
        waiting = self._waiting
        for records in batch:
            if (entry := waiting.get(records.key)) is None:
                entry = waiting[records.key] = (self._seen, [])
            entry[1].append(records)
            self._seen += records.observed.size
            if len(entry[1]) == _MOST_PARTS:
                self._settle(records.key)
        while waiting and self._seen - waiting[oldest := next(iter(waiting))][0] > self._patience:
            self._settle(oldest)

    def trail(self, key: str) -> Trail | None:
        self._settle(key)
        return self._trails.get(key)

    async def trails(self) -> list[Trail]:
        """In the order of their keys."""
        for index, key in enumerate(list(self._waiting), 1):
            self._settle(key)
            if index % _KEYS_AT_ONCE == 0:
                await asyncio.sleep(0)
        return [self._trails[key] for key in sorted(self._trails)]

    def _settle(self, key: str) -> None:
        _, parts = self._waiting.pop(key, (0, []))
        trails = self._trails
        for kind, group in groupby(parts, shape):
            alike, trail = list(group), trails.pop(key, None)
            if trail is None or shape(trail.latest) != kind:
                self._channels += len(alike[0].channels) - (len(trail.latest.channels) if trail else 0)
                trail = Trail(alike[0])
            trail.extend(alike)
            trails[key] = trail
        while len(trails) > self._capacity.keys or self._channels > self._capacity.channels:
            self._channels -= len(trails.popitem(last=False)[1].latest.channels)
