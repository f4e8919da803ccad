"""Gives a key to each of the series that share a topic.

An id, such as `sensor_id`, always names a series. A label, such as `device`, `id` or `room`, may as well be
the same in every message, new in every message, or the place where one device now is. So it is watched, and
enters the key once the topic's messages have shown that it tells series apart. All of that depends only on
their order, and is kept in the source's cursor.
"""

from collections.abc import Container, Mapping
from typing import Any
from zlib import crc32

from msgspec import Struct
from msgspec.structs import astuple

from stream_engine.engine.limits import MAX_NAME_LENGTH

from .payloads import Refused
from .roles import Ids, Kind, Labels, key_for

_STEADY = 3  # messages in a row with one value, which is then no message's own
_TURNS = 4  # changes of place in a row, which one moving device would hardly make
_COUNTING = 8  # steps of one in a row, which make a counter
_MOST_VALUES = 250  # that may come before they recur; a counter of one byte has not yet wrapped
_MOST_WATCHED = 100_000
_MOST_CACHED = 10_000


class _Watch(Struct, gc=False):
    """What one label has done under one key."""

    owner: str | None  # the value that keeps that key: the first, unless another was learnt with it
    last: str = ""
    time: float | None = None  # of the last message, while its run is short
    run: int = 0  # messages in a row with the last value, up to `_STEADY`
    turns: int = 0  # changes in a row
    steps: int = 0  # of one, in a row
    returns: int = 0  # of a value after another
    seen: dict[int, float | None] = {}  # the time of each value, by its checksum
    splits: bool | None = None  # until it is known

    def is_settled(self, value: str) -> bool:
        return self.splits is not None or (value == self.last and self.run >= _STEADY)

    def see(self, kind: Kind, value: str, time: float | None) -> None:
        mark, together = crc32(value.encode(errors="replace")), time is not None and time == self.time
        if value == self.last:
            self.run, self.turns = self.run + (not together), 0
        elif self.seen:
            returned = mark in self.seen and (time is None or self.seen[mark] != time)  # and is not resent
            counts = not together and value.isdecimal() and self.last == str(int(value) - 1)
            self.returns, self.steps = self.returns + returned, (self.steps + 1) * counts
            self.turns += 1
            if self._shows_series(kind, together and self.run < _STEADY, returned):
                self.splits = True
            elif self.steps >= _COUNTING or len(self.seen) >= _MOST_VALUES:
                self.splits = False
            else:
                self.owner = None
        if value != self.last:
            self.last, self.run = value, 1
        self.time = self.seen[mark] = time
        if self.splits is not None:
            self.seen = {}

    def _shows_series(self, kind: Kind, together: bool, returned: bool) -> bool:
        """At a change of value. Trades have their own ids though they come `together`, at one time."""
        if kind == "device" or (together and kind != "id"):
            return True
        if kind == "place":
            return returned and self.turns >= _TURNS
        return (len(self.seen) == 1 and self.run >= _STEADY) or 4 * self.returns >= len(self.seen)


class SeriesKeys:
    """The keys of one source's messages."""

    def __init__(self, *, in_topics: bool) -> None:
        """Without `in_topics`, as on a pipe, the topic is only the key of messages that name no series."""
        self.sole_ids: Ids = ()  # those of a file's one series, which keeps the file's key
        self.news = ""  # for the log
        self._in_topics = in_topics
        self._stored: Container[str] | None = None
        self._keys: dict[tuple[str, Ids], str] = {}
        self._watches: dict[tuple[str, str], _Watch] = {}  # by key and label; with no label, for the ids
        self._changed: set[tuple[str, str]] = set()
        self._split = False

    def resume(self, cursor: Mapping[Any, Any] | None, stored: Container[str]) -> None:
        """`stored` are the state's keys. The cursor's entries that are not named by text are the source's."""
        self._stored = stored
        for name, saved in (cursor or {}).items():
            if type(name) is str:
                key, _, label = name.rpartition("\0")
                self._watches[key, label] = _Watch(*saved)

    def changes(self) -> dict[str, Any] | None:
        """What to merge into the cursor since the last call."""
        if not self._changed:
            return None
        changed, self._changed = self._changed, set()
        watches = {"\0".join(name): self._watches[name] for name in sorted(changed)}
        return {name: (*astuple(w)[:-2], dict(w.seen), w.splits) for name, w in watches.items()}

    def key(self, topic: str, ids: Ids, labels: Labels, time: float | None, *, looking: bool = False) -> str:
        """If only `looking`, raises `Refused` where the message would show something new about a label."""
        key = self._by_ids(topic, ids) if ids else topic
        for place, (label, kind, value) in enumerate(labels):
            watch = self._watches.get((key, label))
            if watch is None or not watch.is_settled(value):
                if looking:
                    raise Refused
                if (watch := watch or self._watch(key, label, value)) is None:
                    continue
                watch.see(kind, value, None if time is None else float(time))
                self._changed.add((key, label))
            if watch.splits and value != watch.owner:
                # Only one label goes unnamed, or device 2 and channel 2 would share a key.
                own = f"{label}={value}" if place else value
                key = f"{key}/{own}" if self._in_topics or key != topic else own
                self._announce(topic, key, watch.owner)
        return key

    def is_dismissed(self, topic: str, label: str) -> bool:
        watch = self._watches.get((topic, label))
        return watch is not None and watch.splits is False

    def _by_ids(self, topic: str, ids: Ids) -> str:
        if (key := self._keys.get((topic, ids))) is None:
            if len(self._keys) >= _MOST_CACHED:
                self._keys = {}
            key = topic if ids == self.sole_ids else key_for(topic if self._in_topics else None, ids)
            if self._stored is not None and key != topic:
                # A history that was learnt under the topic goes on, as that of the first series there.
                owner = key if topic in self._stored else None
                watch = self._watches.get((topic, "")) or self._watch(topic, "", owner)
                key = topic if watch and watch.owner == key else key
            if len(key) <= MAX_NAME_LENGTH:
                self._keys[topic, ids] = key
            if key != topic:
                self._announce(topic, key, None)
        return key

    def _watch(self, key: str, label: str, owner: str | None) -> _Watch | None:
        if len(self._watches) >= _MOST_WATCHED or len(key) > MAX_NAME_LENGTH:
            return None
        self._changed.add((key, label))
        return self._watches.setdefault((key, label), _Watch(owner))

    def _announce(self, topic: str, key: str, owner: str | None) -> None:
        if not self._split:
            self._split = True
            kept = f" The first, {owner!r:.100}, keeps the key that it had." if owner else ""
            self.news = (
                f"Ids in the messages of {topic!r:.100} tell several series apart, so each gets a key, "
                f"such as {key!r:.200}; --key none would learn them as one.{kept}"
            )
