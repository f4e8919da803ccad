"""Finds the keys whose bars are due, without looking at the others."""

import heapq
from collections import defaultdict


class Timers:
    """A timer may ring early, never late: moving one back for every tick would cost more."""

    def __init__(self) -> None:
        self._set: dict[str, tuple[int, int]] = {}  # key: its source, and when
        self._heaps: dict[int, list[tuple[int, str]]] = defaultdict(list)

    def __len__(self) -> int:
        return len(self._set)

    def keys(self) -> list[str]:
        return list(self._set)

    def set(self, key: str, source: int, due: int | None) -> None:
        was = self._set.get(key)
        if due is None:
            self._set.pop(key, None)
        elif was is None or was[0] != source or due < was[1]:
            self._set[key] = source, due
            heapq.heappush(self._heaps[source], (due, key))

    def ringing(self, source: int, now: int) -> list[str]:
        """These keys' timers are no longer set."""
        heap, keys = self._heaps[source], []
        while heap and heap[0][0] <= now:
            due, key = heapq.heappop(heap)
            if self._set.get(key) == (source, due):
                del self._set[key]
                keys.append(key)
        return sorted(keys)
