"""Hands records to the sinks, each through its own bounded queue, and knows how far they have got."""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter

from ..engine.alerts.events import Event
from ..engine.ports import Sink
from ..engine.records import Records, count, newest
from ..errors import StreamEngineError
from ..state.store import Notified
from .alerting import Route
from .intake import MEMORY_BYTES, QUEUE_BATCHES, Entry
from .stats import RunStats
from .waiting import Changes

# While ticks wait, a sink that wants only the latest records rests after a write, and leaves them the CPU.
_REST, _LONGEST_REST = 4, 0.25  # times as long as the write took; seconds
_MOST_EVENTS = 10_000  # that wait for one sink, which then holds the run back
STUCK_AFTER = 2.0  # seconds of one write, after which alerts no longer wait for its sink
_BYTES_AROUND = 2000  # of the objects that hold one key's records, or an event

_full, _delivered = attrgetter("full"), attrgetter("delivered")


class Outlet:
    """One sink's queue, which delivers every record."""

    def __init__(self, sink: Sink) -> None:
        self.sink = sink
        self.delivered = 0  # the index of the last entry whose records the sink has confirmed
        self.state = "open"  # or "left", if its reader has seen enough, or "failed"
        self.busy = asyncio.Lock()
        self.added = Changes()  # wakes its writer, and no other
        self.stuck = False  # in a write that alerts must not wait for, so its queue may grow
        self._parts: deque[tuple[list[Records], list[Event], int]] = deque()
        self._bytes = 0  # of the parts that were added while it was stuck, or since

    def __len__(self) -> int:
        return len(self._parts)

    @property
    def full(self) -> bool:
        return self._bytes >= MEMORY_BYTES if self.stuck else len(self._parts) >= QUEUE_BATCHES

    def add(self, records: list[Records], events: list[Event], through: int) -> None:
        if self._parts and not (records or events):
            records, events, _ = self._parts.pop()
        elif self.stuck or self._bytes:
            self._bytes += _size(records, events)
        self._parts.append((records, events, through))
        self.added.announce()

    def take(self) -> tuple[list[Records], list[Event], int]:
        records, events, through = self._parts.popleft()
        if self._bytes:
            self._bytes = max(self._bytes - _size(records, events), 1) if self._parts else 0
        return records, events, through

    async def rest(self, worked: float) -> None:
        pass

    def close(self, through: int) -> None:
        """Nothing more will be added."""


def _size(records: list[Records], events: list[Event]) -> int:
    numbers = sum(one.observed.size * one.forecast.layout.length for one in records)
    return 8 * numbers + _BYTES_AROUND * (len(records) + len(events))


class LatestOutlet(Outlet):
    """Keeps only each key's newest record, so only its events, which are all kept, can fill it."""

    def __init__(self, sink: Sink) -> None:
        super().__init__(sink)
        self._latest: dict[str, Records] = {}
        self._events: list[Event] = []
        self._through: int | None = None

    def __len__(self) -> int:
        return self._through is not None

    @property
    def full(self) -> bool:
        return len(self._events) >= _MOST_EVENTS

    def add(self, records: list[Records], events: list[Event], through: int) -> None:
        for one in records:
            self._latest[one.key] = one
        self._events += events
        self._through = through
        self.added.announce()

    def take(self) -> tuple[list[Records], list[Event], int]:
        events, self._events = self._events, []
        latest, through, self._latest, self._through = self._latest, self._through or 0, {}, None
        return (
            [newest(records, position) for position, records in enumerate(latest.values())],
            events,
            through,
        )

    async def rest(self, worked: float) -> None:
        if not self.sink.stopping:
            await asyncio.sleep(min(_REST * worked, _LONGEST_REST))


class LastOutlet(Outlet):
    """Holds each key's newest record until the run ends.

    No checkpoint waits for those, since a later run recalls them from the state.
    """

    def __init__(self, sink: Sink) -> None:
        super().__init__(sink)
        self._last: dict[str, Records] = {}
        sink.recalls = True

    def add(self, records: list[Records], events: list[Event], through: int) -> None:
        self._last.update((key, newest(one, 0)) for key, one in {one.key: one for one in records}.items())
        super().add([], events, through)

    def close(self, through: int) -> None:
        super().add([newest(one, position) for position, one in enumerate(self._last.values())], [], through)


_OUTLETS = {"every": Outlet, "latest": LatestOutlet, "last": LastOutlet}


class EventOutlet(LatestOutlet):
    """That of a sink which takes no records."""

    _given = 0  # the index of the last entry that it has been told of

    def add(self, records: list[Records], events: list[Event], through: int) -> None:
        behind, self._given = self.delivered != self._given, through
        if events or behind:
            super().add([], events, through)
        else:  # as usual, so its writer is not woken
            self.delivered = through


class Outlets:
    """The queues of all of a run's sinks."""

    def __init__(
        self,
        sinks: Sequence[Sink],
        publish: Mapping[Sink, str],
        stats: RunStats,
        stop: Callable[[], None],
        routes: Mapping[Sink, Route],
        notified: Notified | None,
        urgent: bool,
    ) -> None:
        """`stop` is called when a sink fails, or the last one that is no watcher has left.

        An `urgent` run has live alerts, so it goes on past a sink that is stuck, as far as memory allows.
        """
        self._urgent = urgent
        self.failures: list[StreamEngineError] = []
        self.written: Counter[Sink] = Counter()  # records
        self.sent = 0  # the index of the last entry whose records have all been given to `send`
        self._all = [_OUTLETS[publish.get(sink, "every")](sink) for sink in sinks]
        self._all += [EventOutlet(sink) for sink in routes if sink not in sinks]
        self.want_all = any(publish.get(sink, "every") == "every" for sink in sinks)  # of the records
        self._routes, self._notified = routes, notified
        labels = [sink.label for sink in routes]
        self._names = {sink: f"{sink.label} {labels[:n].count(sink.label)}" for n, sink in enumerate(routes)}
        self._outputs = [outlet for outlet in self._all if not outlet.sink.watcher]
        self._stats = stats
        self._stop = stop
        self._changes = Changes()
        self._undelivered: deque[tuple[int, int, float]] = deque()  # entries' index, ticks and `taken`
        self._closed = False
        self._ended = False  # for some sink, which has left or failed
        # The keys that have had a record, for as long as `recall` is still to come.
        self.fresh: set[str] | None = None
        if stats.recovering and any(sink.recalls for sink in sinks):
            self.fresh = set()

    @property
    def delivered(self) -> int:
        """The index of the last entry whose records every output has confirmed."""
        return min(map(_delivered, self._outputs), default=self.sent)

    @property
    def broken(self) -> bool:
        """Whether `delivered` has stopped for good."""
        return self._ended and any(outlet.state != "open" for outlet in self._outputs)

    async def send(self, records: list[Records], finished: Sequence[Entry], events: list[Event]) -> None:
        """These are the last records of the `finished` entries."""
        while any(map(_full, self._all)):
            await self._changes.next()
        if self.fresh is not None:
            self.fresh.update(one.key for one in records)
        for entry in finished:
            self.sent = entry.index
            if self._stats.on_latency and entry.ticks and self._outputs and not entry.published:
                self._undelivered.append((entry.index, entry.ticks, entry.taken))
        for outlet in self._all:
            outlet.add(records, events and self._routed(outlet.sink, events, finished[0]), self.sent)
        if self._undelivered:
            self._note_latencies()
        self._changes.announce()

    def _routed(self, sink: Sink, events: list[Event], entry: Entry) -> list[Event]:
        if sink not in self._routes:
            return events if sink.follows_alerts else []
        return [] if self._names[sink] in entry.notified else list(filter(self._routes[sink], events))

    async def recall(self, records: list[Records]) -> None:
        """Records of an earlier run, for the sinks that want them. Returns once watchers have them."""
        outlets = [outlet for outlet in self._all if outlet.sink.recalls]
        await self._changes.until(lambda: not any(map(_full, outlets)))
        for outlet in outlets:
            outlet.add(records, [], self.sent)
        await self._changes.until(lambda: not any(len(outlet) for outlet in outlets if outlet.sink.watcher))

    async def drain(self) -> None:
        await self._changes.until(lambda: self.delivered == self.sent or self.broken)

    async def settle(self) -> bool:
        """`drain`, or return False as soon as a sink is stuck. One whose queue is full is waited for."""
        if any(outlet.stuck and outlet.full for outlet in self._outputs):
            await self.drain()
        await self._changes.until(
            lambda: self.delivered == self.sent or self.broken or any(each.stuck for each in self._outputs)
        )
        return self.delivered == self.sent or self.broken

    async def sync(self) -> int:
        """`delivered`, once that would survive a power cut."""
        delivered = self.delivered
        for outlet in self._outputs:
            async with outlet.busy:
                if outlet.state != "open":
                    return 0
                await outlet.sink.sync()
        return delivered

    def close(self) -> None:
        """There will be no more `send`."""
        for outlet in self._all:
            outlet.close(self.sent)
            outlet.added.announce()
        self._closed = True

    async def run(self) -> None:
        async with asyncio.TaskGroup() as writers:
            for outlet in self._all:
                writers.create_task(self._serve(outlet))

    async def _serve(self, outlet: Outlet) -> None:
        failure, lost = None, 0
        what = "events" if isinstance(outlet, EventOutlet) else "records"
        while (waiting := len(outlet)) or not self._closed:
            if not waiting:
                await outlet.added.next()
                continue
            records, events, through = outlet.take()
            self._changes.announce()
            if outlet.state == "open":
                failure = await self._write(outlet, records, events, through)
            lost += (count(records) or len(events)) if failure else 0
        if failure:
            self.failures.append(StreamEngineError(f"{failure} Up to {lost:,} {what} were not delivered."))

    async def _write(
        self, outlet: Outlet, records: list[Records], events: list[Event], through: int
    ) -> StreamEngineError | None:
        sink, began, timer = outlet.sink, time.monotonic(), None
        try:
            if records or events:
                if self._urgent:
                    timer = asyncio.get_running_loop().call_later(STUCK_AFTER, self._go_past, outlet)
                self._stats.writing_since[sink.label] = began
                async with outlet.busy:
                    if records:
                        await sink.write(records)
                    if events:
                        await sink.notify(events)
                    if events and self._notified and sink in self._names:
                        await sink.sync()
                        self._notified.mark(self._names[sink], through)
                self.written[sink] += count(records)
        except BrokenPipeError:
            # A reader such as `head` has seen enough. That ends the run only if nobody else listens.
            outlet.state, self._ended = "left", True
            others = [other for other in self._outputs if other is not outlet]
            if all(isinstance(other, EventOutlet) for other in others):
                self._stop()
            else:
                self._outputs = others
            return None
        except StreamEngineError as failure:
            outlet.state, self._ended = "failed", True
            self._stop()
            return failure
        finally:
            if timer:
                timer.cancel()
                outlet.stuck = False
            if sink.remarks:
                self._stats.add(sink.remarks)
                sink.remarks = None
            self._stats.writing_since.pop(sink.label, None)
            self._changes.announce()
        outlet.delivered = through
        if self._undelivered:
            self._note_latencies()
        if self._stats.waiting > len(records) > 0:
            await outlet.rest(time.monotonic() - began)
        return None

    def _go_past(self, outlet: Outlet) -> None:
        outlet.stuck = True
        self._changes.announce()

    def _note_latencies(self) -> None:
        now, delivered = time.monotonic(), self.delivered
        while self._stats.on_latency and self._undelivered and self._undelivered[0][0] <= delivered:
            _, ticks, taken = self._undelivered.popleft()
            self._stats.on_latency(now - taken, ticks)
