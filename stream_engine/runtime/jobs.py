"""Puts a whole run together from its options, for the command line and for programs that embed one."""

import asyncio
import dataclasses
import logging
import os
import stat
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Sequence
from contextlib import ExitStack
from itertools import combinations
from pathlib import Path
from typing import Any, cast

from ..adapters.formats.fields import Record
from ..adapters.iterators import IteratorSink, IteratorSource
from ..engine.alerts.events import Event
from ..engine.core import Engine
from ..engine.durations import SECOND, parse_duration
from ..engine.learner import own_family
from ..engine.options import (
    DEFAULT_STATE,
    FOR_HISTORY,
    GaugeOptions,
    HistoryOptions,
    RunOptions,
    SinkOptions,
    SourceOptions,
    digits_of,
    from_keywords,
)
from ..engine.plan import Plan, Recipe, make_plan
from ..engine.ports import Port, Reading, Sink, Source, Writing, path_of, scheme_of
from ..errors import UsageError, needs_extra
from ..evaluation.drift import DriftWatcher
from ..models.settings import check_count
from ..state.directory import Directory
from ..state.recording import Recorder
from .alerting import FunctionSink, LogSink, event_sink_for, routes_for
from .assembly import assemble, reading_for, sink_for, source_for
from .journal import Journal
from .pipeline import Pipeline
from .stats import RunStats

log = logging.getLogger(__name__)


async def forecasts(
    source: AsyncIterable[object] | str | os.PathLike[str],
    *,
    on_alert: Callable[[Event], object] | None = None,
    **options: Any,
) -> AsyncGenerator[Record]:
    """The record of each tick of `source`, as `stream-engine run` would publish it.

    source: an async iterable of messages (numbers, dicts or JSON), or a file or address that `run` reads.
    on_alert: a function, plain or async, that gets each event of the rules in `alert` and `alerts`.
    options: those of `run`, such as `horizon=6`, `every="1m"` or `state="folder"`. No state is kept
        without `state`. `keys` maps patterns of keys to options of their own.

    To stop early and at once, wrap it in `contextlib.aclosing`.
    """
    chosen = _run_options(options)
    sources, plan = await asyncio.to_thread(_assemble, source, chosen)
    history = history_for([(sources[0], chosen)], plan)
    job, sink = Job(sources, plan, chosen, None, history), IteratorSink()
    job.add(sink)
    if on_alert is not None:
        job.routes = {own: route for own, route in job.routes.items() if not isinstance(own, LogSink)}
        job.routes[FunctionSink(on_alert)] = lambda _: True
    with ExitStack() as resources:
        pipeline = job.open(resources)
        running = asyncio.create_task(pipeline.run())
        running.add_done_callback(lambda _: sink.finish())
        try:
            while records := await sink.take():
                for record in records:
                    yield record
                sink.confirm()
        finally:
            sink.leave()
            pipeline.stop()
            if not running.cancelled():  # as it is when the event loop shuts down around an abandoned run
                await running
    if isinstance(sources[0], IteratorSource) and sources[0].failure:
        raise sources[0].failure


def _assemble(source: object, options: RunOptions) -> tuple[list[Source], Plan]:
    if isinstance(source, str | os.PathLike):
        return assemble([(os.fspath(source), options)], options)
    if not isinstance(source, AsyncIterable):
        raise UsageError(
            f"forecasts takes an async iterable, a path or an address, not {type(source).__name__}; "
            "for values in memory, use Forecaster.update_many."
        )
    plan = make_plan(options, options.named_columns)
    return [IteratorSource(source, reading_for(options, plan))], plan


def _run_options(given: dict[str, Any]) -> RunOptions:
    options = from_keywords(RunOptions, given, "run")
    models = [options.model, *(own.model for _, own in options.keys)]
    if (options.state or options.record) and not all(isinstance(model, str) for model in models):
        raise UsageError(
            "A river object can only be stored by pickle, which is unsafe; with state or record, "
            "spell the model, as in model='river:HoltWinters(alpha=0.3)'."
        )
    return dataclasses.replace(options, no_state=options.state is None)


class Job:
    """Everything between a run's sources and its pipeline: its sinks, its storage and its watchers."""

    def __init__(
        self,
        sources: Sequence[Source],
        plan: Plan,
        options: RunOptions,
        default: str | None,
        history: Source | None = None,
    ) -> None:
        """Checks the options, and touches nothing. `default` is the sink of a job that names none."""
        self.stats = RunStats()
        self.live = any(source.live for source in sources)
        lasting = self.live or state_path(options, sources) is not None
        named = [*((address, options) for address in options.to), *options.sinks]
        routes = routes_for(plan, options.alert_to) if plan.alerts or lasting else {}
        if options.alert_to and not plan.alerts:
            log.warning("--alert-to has no rule to tell of; add one with --alert.")
        default = None if default in routes else default
        self.outputs: list[tuple[str, SinkOptions]] = named or ([(default, options)] if default else [])
        self.sinks = [
            sink_for(
                to,
                Writing(
                    plan.horizon,
                    own.format or "nested",
                    lasting,
                    plan.extras,
                    plan.chooses_step,
                    digits=digits_of(own.digits),
                    feeds=tuple(source.label for source in sources if not source.files),
                ),
            )
            for to, own in self.outputs
        ]
        # Two writers would mix their lines up, so records and events share standard output's sink.
        shared = {to: sink for (to, _), sink in zip(self.outputs, self.sinks, strict=True) if to == "-"}
        for_events = Writing(plan.horizon, live=lasting, events=True)
        self.routes = {
            LogSink() if to is None else shared.get(to) or event_sink_for(to, for_events): route
            for to, route in routes.items()
        }
        sinks = [*dict.fromkeys([*self.sinks, *self.routes])]
        self._history, self._inputs = history, [*sources, *filter(None, [history])]
        _check_files(self._inputs, sinks, recording_path(options))
        for port, other in combinations([*sources, *sinks], 2):
            port.check_beside(other)
        self._sources, self._plan, self._options = sources, plan, options

    def add(self, sink: Sink) -> None:
        self.outputs.append((sink.label, self._options))
        self.sinks.append(sink)

    @property
    def publish(self) -> dict[Sink, str]:
        """That option, for the sinks that do not get every record."""
        pairs = zip(self.sinks, self.outputs, strict=True)
        return {sink: own.publish for sink, (_, own) in pairs if own.publish != "every"}

    def open(
        self,
        resources: ExitStack,
        on_ready: Callable[[], object] = lambda: None,
        on_end: Callable[[], object] = lambda: None,
    ) -> Pipeline:
        sources, sinks, stats = self._sources, self.sinks, self.stats
        self.engine, self.journal, recorder = open_storage(
            self._options, self._inputs, self._plan, stats, resources
        )
        notified = [sink for sink in self.routes if sink not in sinks and not isinstance(sink, LogSink)]
        return Pipeline(
            sources,
            self.engine,
            [*sinks, *_watchers(self._options, stats, [*sources, *sinks, *notified], self.engine)],
            stats,
            publish=self.publish,
            routes=self.routes,
            history=self._history,
            journal=self.journal,
            recorder=recorder,
            on_ready=on_ready,
            on_end=on_end,
        )


def history_for(given: Sequence[tuple[str | Source, SourceOptions]], plan: Plan) -> Source | None:
    """That of all the sources. Where several name one file in one way, it is learnt once."""
    feeds: dict[tuple[str, HistoryOptions], list[tuple[str | Source, Reading]]] = defaultdict(list)
    for source, own in given:
        shared = HistoryOptions(**{name: getattr(own, name) for name in FOR_HISTORY})
        for named in (*((address, shared) for address in own.history), *own.histories):
            feeds[named].append((source, reading_for(own, plan)))
    if not feeds:
        if any(own.rename for _, own in given):
            raise UsageError("--rename is for the series of a history; name its file with --history.")
        return None
    from ..adapters.files.history import Export, History  # and with it DuckDB

    exports = []
    for (address, read), ((source, feed), *others) in feeds.items():
        if scheme_of(address) != "file":
            raise UsageError("--history takes a file or a pattern of files; export the history first.")
        made = source_for(source, feed) if isinstance(source, str) else source
        key = read.name or (None if others or feed.keys else made.default_key)
        readings = (feed, *(reading for _, reading in others))
        exports.append(Export(address, reading_for(read, plan), read.rename, readings, key, made.real_time))
    return cast(Source, History(exports, plan))


def _check_files(sources: Sequence[Source], sinks: Sequence[Sink], recording: Path | None) -> None:
    taken = {_identity(file): "the input" for source in sources for file in (source.file, *source.files)}
    for file in (*(sink.file for sink in sinks), recording):
        if (identity := _identity(file)) is not None and identity in taken:
            name = repr(str(file)) if isinstance(file, Path) else "Standard output"
            raise UsageError(f"{name} is also {taken[identity]}; write to another file.")
        taken[identity] = "another output"


def _identity(file: Path | int | None) -> object:
    """Equal for two names of one regular file, through links and redirections too."""
    if file is None:
        return None
    try:
        status = os.stat(file)  # noqa: PTH116 - it may be a descriptor
    except OSError:
        return file.resolve() if isinstance(file, Path) else None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None


def state_path(options: RunOptions, sources: Sequence[Source]) -> Path | None:
    if options.no_state and options.state is not None:
        raise UsageError("--state and --no-state contradict each other; give one.")
    if options.state == "":
        raise UsageError("--state is empty; give a directory, or --no-state.")
    by_default = not options.no_state and any(source.live for source in sources)
    return path_of(options.state or DEFAULT_STATE) if options.state or by_default else None


def recording_path(options: RunOptions) -> Path | None:
    return None if options.record is None else path_of(options.record)


def open_storage(
    options: RunOptions, sources: Sequence[Source], plan: Plan, stats: RunStats, resources: ExitStack
) -> tuple[Engine, Journal | None, Recorder | None]:
    """What the run keeps on the disk, and an engine that reads its keys from there."""
    check_count("--spill", options.spill, 0, 10**9)
    interval, recipe = _commit_interval(options.commit_interval), Recipe.of(plan)
    directory = journal = None
    if path := state_path(options, sources):
        directory = Directory(path, resources, recipe)
        journal = Journal(directory, sources, stats, options.spill << 20, interval)
        if any(rule.family is not own_family for rule in plan.rules):
            log.info(
                "river models can only be stored by pickle, which is unsafe; "
                "their ticks are stored instead, and learnt again at each start."
            )
    record = recording_path(options)

    def patient() -> bool:
        return any((source.live or journal) and not source.stopping for source in sources)

    recorder = Recorder(record, recipe, directory, resources, patient) if record else None
    return Engine(plan, journal.warm_start.load if journal else None), journal, recorder


def _commit_interval(text: str | None) -> float | None:
    if text is None:
        return None
    return 0 if text in ("0", "0s", "0ms") else parse_duration("--commit-interval", text) / SECOND


def _watchers(options: RunOptions, stats: RunStats, ports: Sequence[Port], engine: Engine) -> list[Sink]:
    if options.gauge and options.http is None:
        raise UsageError("--gauge is for /metrics; add --http, such as --http 8080.")
    watching = [] if options.http is None else [monitor(options.http, stats, ports, engine, options)]
    return [*watching, DriftWatcher(stats, options.max_channels)] if options.drift else watching


def monitor(
    address: str, stats: RunStats, ports: Sequence[Port], engine: Engine, gauges: GaugeOptions
) -> Sink:
    with needs_extra("web", "--http"):
        from ..web.monitor import Monitor
    return Monitor(address, stats, ports, engine, gauges)
