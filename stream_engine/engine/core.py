"""The engine: batches of ticks in, records out. Synchronous and deterministic; it never reads the time."""

from collections.abc import Iterable, Iterator

from ..models.explanation import Explanation
from .batch import Batch, Remarks
from .plan import Plan
from .records import Records
from .roster import Load, Roster
from .series import Series, Steps

_KEYS_AT_ONCE = 1024  # new ones; then those that memory has no room for are packed away


class Engine:
    """Many keys. Each one's forecasts depend only on its own events and the plan.

    One thread at a time drives it, and calls nothing else while a `process` is unfinished. Only
    `explain` is for any thread at any moment.
    """

    def __init__(self, plan: Plan, load: Load | None = None) -> None:
        """`load` gives what `changes` last gave for a key, or None. With it, idle keys leave memory."""
        self.plan = plan
        self.keys = Roster(plan, load)

    def process(self, batch: Batch) -> Iterator[list[Records]]:
        """The batch's records, in lists of bounded size. What was refused is added to its remarks."""
        if records := [part for series, steps in self.place(batch) for part in series.forecast(steps)]:
            yield records
        self.keys.trim()

    def place(self, batch: Batch) -> list[tuple[Series, Steps]]:
        """The half of `process` that finds keys, channels and clocks; a dry run needs no more."""
        placed = []
        for ticks in batch.ticks:
            if not (series := self.keys.take(ticks.key, batch.remarks)):
                if reason := self.keys.refusal(ticks.key) if ticks.channels else "no number to forecast":
                    batch.remarks.fault(f"tick skipped: {reason}", ticks.key, len(ticks.values))
                    continue
                series = self.keys.add(ticks.key)
            width = series.width
            placed.append((series, series.place(ticks, self.keys.room, batch.remarks)))
            self.keys.width += series.width - width
        return placed

    def explain(self, key: str) -> Explanation | None:
        """What a key in memory has learnt."""
        series = self.keys.resident.get(key)
        return series.explain() if series else None

    @property
    def refits(self) -> int:
        """Of the keys in memory, since each began."""
        return sum(series.refits for series in self.keys.resident.values())

    def changes(self) -> Iterator[tuple[str, bytes]]:
        """A checkpoint: each key that has changed since `stored`, in the form that `saved` reads."""
        return self.keys.changes()

    def stored(self, *, evict: bool = True) -> None:
        """`load` now gives all of `changes`. With `evict`, keys that were not among them leave memory."""
        self.keys.stored(evict)

    @property
    def crowded(self) -> bool:
        """Whether so many keys wait to leave memory that a checkpoint is due."""
        return self.keys.crowded

    def wake(self, keys: Iterable[str], remarks: Remarks) -> None:
        """After a restart, and before any batch: bring back the keys whose `Summary` says `awake`."""
        for key in keys:
            self.keys.take(key, remarks)
