"""The loop of a run. Every batch goes through these steps, in this order:

1. Take. A source gives it, and it waits for a place in the queue.
2. Journal. It is written to a scratch file, so a killed process cannot lose it. Within a second it is
   committed with its neighbours, so a power cut cannot, and only then is it acknowledged to its source.
3. Forecast. The engine has it as soon as it is in the scratch file, and after any recording.
4. Send. Each sink gets its records, and confirms them by returning from `write`.
5. Checkpoint. Now and then the changed keys are stored, and the journal is trimmed.

So nothing is acknowledged that could be lost, and nothing is trimmed that a sink could still lose. A restart
loads the checkpoint, and takes the journal through steps 3 to 5 again. Without state, the queue is in memory,
a batch is acknowledged as it joins it, and there is no step 5.

Before the first batch, the engine learns any history. That is not journalled or sent: one checkpoint stores
all of it or none, and live ticks wait in the journal until then.

The steps overlap, and the bounded queues between them pass back-pressure upstream.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing, closing
from functools import partial

from ..engine.batch import Batch, Remarks, merge
from ..engine.core import Engine
from ..engine.plan import Recipe
from ..engine.ports import Sink, Source
from ..engine.records import Records, count, newest
from ..errors import StreamEngineError, UsageError
from ..state.recording import Recorder
from .alerting import Route
from .intake import Entry, Intake, MemoryQueue, Stopwatch, groups
from .journal import RETRY, Journal
from .outlets import Outlets
from .pace import CheckpointPace
from .stats import RunStats
from .waiting import Worker

log = logging.getLogger(__name__)

LOST = "tick lost: its source cannot wait, and the backlog is full; see --spill"
CONFIRM_EVERY = 5.0  # seconds; about this much is published twice after a crash
_RECALLED_AT_ONCE = 256  # keys
_FEW_BATCHES = 8
# Ticks x horizon. Larger batches share out what each key costs, but a sink may hold all of one as text.
_MERGED_FORECASTS, _SKIMMED_FORECASTS = 25_000, 100_000
_BEHIND, _GATHERING = 2048, 0.02  # ticks; and seconds, about as long as they take
_WIDE_WINDOW = 256  # a broker that sends this many unacknowledged does not stall on a short pause
_WAKING = 0.0005  # seconds that a lone small batch costs, and one of many merged ones does not


class Pipeline:
    """One run: it opens the sources and sinks, and moves batches between them through the engine."""

    def __init__(
        self,
        sources: Sequence[Source],
        engine: Engine,
        sinks: Sequence[Sink],
        stats: RunStats,
        *,
        publish: Mapping[Sink, str] | None = None,
        routes: Mapping[Sink, Route] | None = None,
        history: Source | None = None,
        journal: Journal | None = None,
        recorder: Recorder | None = None,
        acknowledge: bool = True,
        on_ready: Callable[[], object] = lambda: None,
        on_end: Callable[[], object] = lambda: None,
    ) -> None:
        """`publish` has each sink's `--publish`, if it is not `every`. A dry run does not `acknowledge`.

        `routes` say which events are for which sink. One that is not among `sinks` gets no records.
        `on_ready` hears that all ports are open, and `on_end`, which may raise, that they will now close.
        """
        self._sources, self._sinks, self._stats = sources, [*dict.fromkeys([*sinks, *(routes or ())])], stats
        for sink in self._sinks:
            sink.alerts, sink.consult = engine.plan.alerts, self._consult
        self._beat, self._silent = engine.plan.heartbeat, engine.plan.silent
        self._history, self._journal, self._recorder = history, journal, recorder
        self._queue = journal or MemoryQueue(sources)
        self._acknowledge_at_once = acknowledge and not journal
        stats.recovering = bool(journal or history)
        self._outlets = Outlets(
            sinks,
            publish or {},
            stats,
            self.stop,
            routes or {},
            journal.directory.notified if journal else None,
            urgent=bool(engine.plan.alerts) and any(source.listens for source in sources),
        )
        self._use(engine)
        self._worker = Worker()  # the engine's, so that neither numerics nor compiling hold up the event loop
        self._storing = asyncio.Lock()  # held while the journal's thread reads the engine
        self._checkpoints = CheckpointPace()
        self._on_ready, self._on_end = on_ready, on_end
        self._processed = 0  # the index of the last entry that the engine has finished
        self._overflowing: set[Source] = set()
        self._failures: list[StreamEngineError] = []

    def stop(self) -> None:
        """Take no more ticks. `run` returns when those already taken have reached the sinks."""
        for port in (*filter(None, [self._history]), *self._sources, *self._sinks):
            port.stop()

    def written(self, sink: Sink) -> int:
        """How many records it has taken."""
        return self._outlets.written[sink]

    async def run(self) -> None:
        """Run until the sources end or `stop`. If a source or sink fails, flush the rest, then raise."""
        async with AsyncExitStack() as ports:
            watchers = [sink for sink in self._sinks if sink.watcher]
            sources = (*filter(None, [self._history]), *self._sources)
            for port in (*watchers, *sources, *(sink for sink in self._sinks if not sink.watcher)):
                await ports.enter_async_context(port)
            for sink in self._sinks:
                await sink.start()
            self._stats.started = True
            self._on_ready()
            try:
                async with asyncio.TaskGroup() as tasks:
                    tasks.create_task(self._read_all())  # steps 1 and 2
                    tasks.create_task(self._loop())  # steps 3 to 5
                    tasks.create_task(self._outlets.run())  # the writes of step 4
            except ExceptionGroup as failed:
                cause: Exception = failed
                while isinstance(cause, ExceptionGroup):
                    cause = cause.exceptions[0]
                raise cause from cause.__cause__
            # Raised while the sinks are open, so that one with nothing written knows to leave its file alone.
            for failure in (*self._failures, *self._outlets.failures):
                raise failure
            self._on_end()

    # Steps 1 and 2: take, and journal.

    async def _read_all(self) -> None:
        async with asyncio.TaskGroup() as readers:
            for source in self._sources:
                readers.create_task(self._read(source))
        self._queue.close()

    async def _read(self, source: Source) -> None:
        numbers, stopwatch = self._queue.numbers, None
        if self._silent and self._beat:
            listening = tuple(numbers[other] for other in self._sources if other.listens)
            stopwatch = Stopwatch(
                self._journal.listened(source) if self._journal else 0, listening, self._beat
            )
        intake = Intake(source, numbers[source], partial(self._take, source), self._idle, stopwatch)
        try:
            await intake.run(self._beat)
        except StreamEngineError as failure:
            self._failures.append(failure)
            self.stop()

    def _idle(self, beat: Batch) -> bool:
        """Whether it would change nothing. With no entry left, the worker is not changing the timers."""
        return self._processed == self._queue.last and not self._engine.wakes_for(beat)

    async def _take(self, source: Source, batch: Batch) -> None:
        """Wait for a place if the source can. If it cannot and there is none, the ticks are lost."""
        queue, stats = self._queue, self._stats
        patient = source.can_wait
        while patient and not queue.has_space(source.lead):
            await queue.changes.next()
        if patient or queue.can_spill():
            self._overflowing.discard(source)
        else:
            if batch.ticks:
                batch.remarks.fault(LOST, source.label, batch.count)
            # The first loss is an outage, or bars would be filled as if nothing had happened.
            batch.ticks, batch.now, batch.down = [], None, source not in self._overflowing
            batch.uptime = None
            self._overflowing.add(source)
        if batch.remarks.faults or batch.remarks.notes:
            stats.add(batch.remarks)
            batch.remarks = Remarks()
        if source in self._overflowing and not batch.down:
            return
        entry = Entry(queue.last + 1, batch, batch.count, time.monotonic())
        stats.waiting += entry.ticks
        stats.waiting_since = stats.waiting_since or entry.taken
        queue.put(source, entry)
        if self._acknowledge_at_once:
            await source.acknowledge(batch)
        elif stats.waiting > _BEHIND and source.unacknowledged > _WIDE_WINDOW and not source.holding:
            await asyncio.sleep(_GATHERING)  # the engine has enough to do, and larger batches cost far less

    # Steps 3 and 4: forecast, and send.

    async def _loop(self) -> None:
        with closing(self._worker):
            if journal := self._journal:
                async with journal.committing() as tasks:
                    confirming = tasks.create_task(self._confirm(journal))
                    await self._loop_with_state(journal)
                    confirming.cancel()
            elif await self._learn_history(None):
                await self._recall(None)
                while await self._step():
                    pass
        self._outlets.close()

    async def _loop_with_state(self, journal: Journal) -> None:
        recipe = Recipe.of(self._engine.plan)
        if not (await self._recover(journal, recipe) and await self._learn_history(journal)):
            return
        while True:
            if self._stats.recovering and not journal.recovering:
                await self._recall(journal)
            if not await self._step():
                break
            swept = self._checkpoints.sweeps() and await self._worker.run(self._engine.keys.sweep)
            if self._checkpoints.due(swept or self._engine.crowded, journal.replay_bytes):
                await self._checkpoint_unless_stuck(journal, recipe)
        if journal.replay_bytes:
            await self._checkpoint(journal, recipe)

    async def _step(self) -> bool:
        """Forecast and send the next entries. False if there will be none."""
        queue, journal = self._queue, self._journal
        if not await queue.wait() or (journal and self._outlets.broken):  # then they wait for a restart
            return False
        try:
            entries = await queue.get(self._worker)
            for group in groups(entries, self._most, self._merges) if len(entries) > 1 else [entries]:
                await self._forecast(group)
        except UsageError:  # the settings do not fit these ticks, so the next run's must replace them
            if journal:
                await self._outlets.drain()
                journal.confirm(await self._outlets.sync())
                await journal.refuse()
            raise
        self._stats.waiting_since = queue.oldest
        if journal and journal.warm_start.has_loaded:
            self._stats.add(journal.warm_start.compare(entry.batch for entry in entries))
        return True

    async def _forecast(self, group: Sequence[Entry]) -> None:
        stats, fresh = self._stats, not group[0].published
        stats.waiting_since = group[0].taken
        engine, batches = self._engine, [entry.batch for entry in group]
        parts = self._parts(group, batches)
        engine.skims, engine.skimmed = not (fresh and self._outlets.want_all), 0
        # Waking the worker costs more than a lone tick does. A recording may have to wait for its disk.
        if len(group) <= _FEW_BATCHES and not self._recorder and all(map(engine.is_brief, batches)):
            records, ahead = next(parts, []), next(parts, None)
        else:
            records, ahead = await self._worker.run(self._advance, parts, None)
        stats.records += count(records)
        while ahead is not None:
            await self._outlets.send(records, (), [])
            records, ahead = await self._worker.run(self._advance, parts, ahead)
            stats.records += count(records)
        for entry in group:
            stats.waiting -= entry.ticks
            stats.ticks += entry.ticks * fresh
            stats.progress = stats.progress if entry.batch.progress is None else entry.batch.progress
        self._processed = group[-1].index
        if fresh:
            stats.records += engine.skimmed
            stats.add(group[0].batch.remarks)
        events = self._engine.take_events()
        await self._outlets.send(records, group, events if fresh else [])

    def _parts(self, group: Sequence[Entry], batches: list[Batch]) -> Iterator[list[Records]]:
        """The group's records, in lists of bounded size."""
        if self._recorder:
            for entry in group:
                self._recorder.write(entry.batch, entry.index, entry.taken)
        for batch in [merge(batches)] if self._merges and len(batches) > 1 else batches:
            batch.remarks = batches[0].remarks
            for records in self._engine.process(batch):
                if not group[0].published:
                    yield records

    def _advance(
        self, parts: Iterator[list[Records]], ahead: list[Records] | None
    ) -> tuple[list[Records], list[Records] | None]:
        """The next part and the one after, which saves a small batch a second trip to the thread."""
        began = time.thread_time()
        pair = ahead or next(parts, []), next(parts, None)
        self._checkpoints.worked += max(time.thread_time() - began - _WAKING, 0)
        return pair

    async def _confirm(self, journal: Journal) -> None:
        """Note in the journal how far the sinks have got, so that a restart need not send all of it again."""
        while True:
            await asyncio.sleep(CONFIRM_EVERY)
            if self._outlets.delivered > journal.published:
                journal.confirm(await self._outlets.sync())

    # Step 5: checkpoint; and the way back from one.

    async def _checkpoint_unless_stuck(self, journal: Journal, recipe: Recipe) -> None:
        """It waits for every sink, and alerts must not wait for one that is cut off."""
        if await self._outlets.settle():
            await self._checkpoint(journal, recipe)

    async def _checkpoint(self, journal: Journal, recipe: Recipe) -> bool:
        """Whether it was taken. The entries that follow are to be processed under `recipe`."""
        engine, outlets = self._engine, self._outlets
        # 5a. Every sink confirms all that it was sent, and makes that survive a power cut.
        await outlets.drain()
        began = time.monotonic()
        # 5b. The journal commits, and so acknowledges, all that the engine has had.
        if await outlets.sync() >= outlets.sent and await journal.commit():
            # 5c. The recording is synced, since the journal will no longer be able to complete it.
            if self._recorder:
                await self._worker.run(self._recorder.sync)
            # 5d. One transaction stores the changed keys and the sources' cursors, and trims the journal.
            async with self._storing:
                stored = await journal.checkpoint(recipe, engine.changes(), engine.unfinished)
            if stored:
                # 5e. Idle keys leave memory.
                await self._worker.run(engine.stored)
                self._checkpoints.taken(began)
                return True
        self._checkpoints.failed()
        return False

    async def _recover(self, journal: Journal, recipe: Recipe) -> bool:
        """Bring the engine to the last checkpoint, and the state to this run's settings. False if stopped."""
        directory, engine = journal.directory, self._engine
        head = directory.head
        log.info("Keeping state in %r.", str(directory.path))
        if directory.backlog_ticks:
            log.info("Recovering %s ticks from the journal.", f"{directory.backlog_ticks:,}")
        if head.recipe != recipe and not head.refused and journal.recovering:
            # A forecast that comes again must be the same, so the old journal has the old settings.
            # Not the old limits, which may be why that run ended.
            old = Engine(head.recipe.plan(), directory.store.load, engine.plan.capacity)
            await self._restore(old, journal)
            while journal.recovering and await self._step():
                pass
        if (head.recipe != recipe or head.refused) and not await self._insist(journal, recipe):
            return False
        await self._restore(engine, journal)
        return True

    async def _insist(self, journal: Journal, recipe: Recipe) -> bool:
        """Take a checkpoint, however long the disk refuses. False if stopped."""
        while not await self._checkpoint(journal, recipe):
            if journal.stopping:
                return False
            await asyncio.sleep(RETRY)
        return True

    async def _learn_history(self, journal: Journal | None) -> bool:
        """False if stopped, and then none of it is kept."""
        engine, history, cursor, first = self._engine, self._history, None, True
        if not history:
            return True
        if journal:
            history.stored_keys = frozenset(await self._worker.run(journal.directory.store.names))
        async with aclosing(history.batches()) as batches:
            async for batch in batches:
                if journal and first:
                    await journal.refuse()  # or a restart with other settings would learn live ticks first
                first = False
                batch.source, cursor = (
                    journal.numbers[history] if journal else len(self._sources),
                    batch.cursor,
                )
                await self._worker.run(engine.learn, batch)
                self._stats.add(batch.remarks)
                if history.stopping:
                    return False
        if cursor and self._recorder:
            self._recorder.open_anew(lambda: () if journal else engine.changes())
        if not (cursor and journal):
            return True
        journal.advance(history, cursor)
        if stored := await self._insist(journal, Recipe.of(engine.plan)):
            await self._worker.run(engine.stored)  # so that each key's first live tick is compared with it
            journal.warm_start.refresh()
        return stored

    async def _restore(self, engine: Engine, journal: Journal) -> None:
        """Load the keys whose bars the clock may close. The others come back with their next tick."""
        self._use(engine)
        directory, remarks = journal.directory, Remarks()
        engine.unfinished.update(directory.head.unfinished)
        await self._worker.run(lambda: engine.wake(directory.store.names(awake=True), remarks))
        if engine.plan.silent:
            await self._worker.run(lambda: engine.watch(directory.store.names()))
        self._stats.add(remarks)

    async def _recall(self, journal: Journal | None) -> None:
        """Give the sinks that show the present the last record of each key that has had none in this run."""
        keys, fresh = self._engine.keys, self._outlets.fresh
        self._outlets.fresh = None

        def last_records(names: Sequence[str]) -> list[Records]:
            found = filter(None, map(keys.last_record, names))
            return [newest(records, position) for position, records in enumerate(found)]

        if fresh is not None:
            stored = await self._worker.run(journal.directory.store.names) if journal else ()
            names = sorted({*stored, *keys} - fresh)
            for start in range(0, len(names), _RECALLED_AT_ONCE):
                if not (journal and journal.stopping):
                    part = names[start : start + _RECALLED_AT_ONCE]
                    await self._outlets.recall(await self._worker.run(last_records, part))
        self._stats.recovering = False

    async def _consult(self, call: Callable[[], object]) -> object:
        async with self._storing:
            return await self._worker.run(call)

    def _use(self, engine: Engine) -> None:
        forecasts = _MERGED_FORECASTS if self._outlets.want_all else _SKIMMED_FORECASTS
        self._engine, self._most, self._merges = engine, forecasts // engine.plan.horizon, engine.plan.merges
