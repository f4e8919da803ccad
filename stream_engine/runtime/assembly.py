"""Builds the sources, sinks and plan that options describe. Adapters are entry points, by URL scheme."""

import asyncio
import dataclasses
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from importlib.metadata import entry_points
from typing import Any, cast

import numpy as np
from msgspec.structs import replace

from ..engine.batch import in_seconds
from ..engine.derived import Columns, Selection, definitions
from ..engine.durations import SECOND
from ..engine.options import ColumnOptions, EngineOptions, FeedOptions
from ..engine.plan import Plan, make_plan
from ..engine.ports import Reading, Sink, Source, Writing, scheme_of
from ..errors import UsageError
from ..models.settings import check_zone

_FORECASTS_PER_BATCH = 400_000  # ticks x channels x horizon: about 10 MB as arrays, and 30 MB as JSON


def assemble(given: Sequence[tuple[str, ColumnOptions]], options: EngineOptions) -> tuple[list[Source], Plan]:
    """Files that are read with the same options make one source, and for a join or a future all do."""
    if not given:
        raise UsageError("There is no source; give a file, - or an address. See --help.")
    named = all(own.value for _, own in given)
    columns = [name for _, own in given for name in own.value + own.inputs] if named else None
    future = dict.fromkeys(name for _, own in given for name in options.future + own.future)
    options = dataclasses.replace(options, future=tuple(future))
    selections = tuple(Selection.of(own.value, own.inputs) for _, own in given)
    plan = make_plan(options, columns, None, selections)
    groups: dict[tuple[str | None, Reading], list[str]] = {}
    for address, own in given:
        group = (None if scheme_of(address) == "file" else address, reading_for(own, plan))
        groups.setdefault(group, []).append(address)
    if any(url and len(addresses) > 1 for (url, _), addresses in groups.items()):
        raise UsageError("A source is given twice, so its ticks would be learnt twice; give it once.")
    files = [(tuple(groups[url, reading]), reading) for url, reading in groups if not url]
    if (plan.joins or future) and len(files) > 1:  # as two sources, either could run ahead of the other
        (paths, reading), *beside = files
        groups = {group: addresses for group, addresses in groups.items() if group[0]}
        groups[None, replace(reading, beside=tuple(beside))] = list(paths)
    for (url, reading), (first, *rest) in groups.items():
        if not url and (plan.chooses_step or any(rule.session for rule in plan.rules)):
            sample = source_for(first, replace(reading, speed=None), *rest)
            with ThreadPoolExecutor(1) as thread:  # the caller may be inside an event loop
                spacing = thread.submit(asyncio.run, _spacing(sample)).result()
            plan = make_plan(options, columns, spacing, selections)
    sources = [source_for(first, reading, *rest) for (_, reading), (first, *rest) in groups.items()]
    selections = tuple(_selection(reading) for _, reading in groups)
    if recorded := sources[0].selections:  # its batches name the sources of the run that made it
        selections = tuple(selections[0].over(each) for each in recorded)
    if recorded or plan.selections:
        plan = make_plan(options, None if recorded else columns, plan.spacing, selections)
    return sources, plan


def _selection(reading: Reading) -> Selection:
    readings = [reading, *(other for _, other in reading.beside)]
    return Selection.union(
        [r.columns.selection if r.columns else Selection.of(r.values, r.inputs) for r in readings]
    )


def reading_for(options: ColumnOptions, plan: Plan) -> Reading:
    _check(options)
    feed = options if isinstance(options, FeedOptions) else FeedOptions()
    if feed.speed is not None and not feed.speed > 0:
        raise UsageError("--speed must be above 0; leave it out to replay flat out.")
    selection = Selection.of(options.value, options.inputs)
    columns = Columns(selection, tuple(plan.joins), plan.options.future) if definitions(selection) else None
    values, inputs, operands = columns.to_read(None) if columns else (options.value, options.inputs, ())
    return Reading(
        keys=options.key,
        time=options.time,
        values=values,
        inputs=inputs,
        operands=operands,
        columns=columns,
        future=plan.options.future,
        ignored=options.ignore,
        time_format=options.time_format,
        decimal=options.decimal,
        encoding=options.encoding,
        timezone=options.timezone,
        session_zone=plan.session_zone,
        name=options.name,
        subscribe=feed.subscribe,
        items=options.items,
        speed=feed.speed,
        needs_times=plan.beat is not None,
        merges=plan.merges,
        joined=bool(plan.joins or feed.speed),
        batch_values=_FORECASTS_PER_BATCH // plan.horizon,
    )


def _check(options: ColumnOptions) -> None:
    try:
        "".encode(options.encoding)
    except LookupError:
        raise UsageError(f"--encoding {options.encoding!r} is unknown; try cp1252 or utf-16.") from None
    check_zone(options.timezone)
    named = [name.casefold() for name in options.value + options.inputs]
    if twice := next((name for name in named if named.count(name) > 1), None):
        raise UsageError(f"{twice!r} is given twice; name a column once, as --value, --input or --future.")


async def _spacing(source: Source) -> int | None:
    """The median time between a key's ticks, in the source's first batch that has any."""
    if source.recorded:  # a replay must choose the step that its live run chose
        return source.spacing
    async with source, aclosing(source.batches()) as batches:
        async for batch in batches:
            if forecast := [ticks for ticks in batch.ticks if ticks.channels]:
                seconds = np.concatenate([in_seconds(np.diff(ticks.times)) for ticks in forecast])
                return int(np.median(seconds[seconds > 0]) * SECOND) if (seconds > 0).any() else None
    return None


def source_for(address: str, reading: Reading, *more_files: str) -> Source:
    return cast(Source, _adapter("source", address)(address, reading, *more_files))


def sink_for(address: str, writing: Writing) -> Sink:
    return cast(Sink, _adapter("sink", address)(address, writing))


def _adapter(kind: str, address: str) -> Any:
    scheme = scheme_of(address)
    adapters = entry_points(group=f"stream_engine.{kind}s")
    if scheme not in adapters.names:
        known = ", ".join(f"{name}://" for name in sorted(adapters.names - {"stdio", "file"}))
        raise UsageError(f"There is no {kind} for {scheme}:// addresses; use a file's path, - or {known}.")
    return adapters[scheme].load()
