"""Names the keys and channels of a run that are not those of its state, and so gain nothing from it."""

from collections.abc import Sequence

from ..engine.batch import Remarks
from ..engine.flow.inbox import Entry
from ..engine.flow.tally import Tally
from ..engine.keys.saved import summarise
from ..engine.wording import quoted
from .store import Store

_FREE_LINES = 10  # later ones share a rate limit
_NAMED = 8


class WarmStart:
    def __init__(self, store: Store, tally: Tally) -> None:
        self._store = store
        self._tally = tally
        self._known = store.names(most=_NAMED + 1)
        self._strangers: list[str] = []
        self._loaded: dict[str, tuple[str, ...]] = {}  # key: its stored channels
        self._lines = 0

    def load(self, key: str) -> bytes | None:
        """The engine's `Load`."""
        data = self._store.load(key)
        if self._known and data is None:
            self._strangers.append(key)
        elif self._known and data and self._lines < _FREE_LINES:
            self._loaded[key] = summarise(data).channels
        return data

    def compare(self, entries: Sequence[Entry]) -> None:
        """Call it after these have been processed."""
        if self._strangers:
            known = quoted(self._known[:_NAMED]) + ", ..." * (len(self._known) > _NAMED)
            self._say(
                f"Not in the state, so starting with no history: {quoted(self._strangers, _NAMED)}. "
                f"The state has {known}; --key or --name sets the keys of a history."
            )
        for ticks in (ticks for entry in entries for ticks in entry.batch.ticks) if self._loaded else ():
            given = ticks.channels + ticks.inputs
            if absent := [name for name in self._loaded.pop(ticks.key, ()) if name not in given]:
                self._say(
                    f"Key {ticks.key!r}: the state has {quoted(absent)}, but its tick has {quoted(given)}."
                )
        self._strangers, self._loaded = [], {}

    def _say(self, text: str) -> None:
        remarks = Remarks()
        remarks.note(f"warm start {min(self._lines, _FREE_LINES)}", text)
        self._tally.add(remarks)
        self._lines += 1
