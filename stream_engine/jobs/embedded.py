"""`run` inside the caller's own asyncio program."""

import asyncio
import dataclasses
import os
from collections.abc import AsyncGenerator, AsyncIterable, Mapping
from contextlib import ExitStack
from typing import Any, TypeVar

import msgspec

from ..adapters.formats.fields import Record
from ..adapters.iterators import IteratorSink, IteratorSource
from ..engine.assembly import assemble, reading_for
from ..engine.options import KeyOptions, RunOptions
from ..engine.plan import Plan, make_plan
from ..engine.ports import Source
from ..errors import UsageError
from .job import Job

Form = TypeVar("Form", bound=KeyOptions)

_COMMAND_LINE_ONLY = {"dry_run", "no_state", "sources", "sinks"}


async def forecasts(
    source: AsyncIterable[object] | str | os.PathLike[str], **options: Any
) -> AsyncGenerator[Record]:
    """The record of each tick of `source`, as `stream-engine run` would publish it.

    source: an async iterable of messages (numbers, dicts or JSON), or a file or address that `run` reads.
    options: those of `run`, such as `horizon=6`, `every="1m"` or `state="folder"`. No state is kept
        without `state`. `keys` maps patterns of keys to options of their own.

    To stop early and at once, wrap it in `contextlib.aclosing`.
    """
    chosen = _run_options(options)
    sources, plan = await asyncio.to_thread(_assemble, source, chosen)
    job, sink = Job(sources, plan, chosen, default=None), IteratorSink()
    job.add(sink)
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
    patterns: Mapping[str, dict[str, Any]] = given.pop("keys", {})
    options = _convert(RunOptions, given, {})
    keys = tuple((pattern, _convert(KeyOptions, own, given)) for pattern, own in patterns.items())
    models = [options.model, *(own.model for _, own in keys)]
    if (options.state or options.record) and not all(isinstance(model, str) for model in models):
        raise UsageError(
            "A river object can only be stored by pickle, which is unsafe; with state or record, "
            "spell the model, as in model='river:HoltWinters(alpha=0.3)'."
        )
    return dataclasses.replace(options, keys=keys, no_state=options.state is None)


def _convert(form: type[Form], given: dict[str, Any], inherited: dict[str, Any]) -> Form:
    kinds = {field.name: field.type for field in dataclasses.fields(form)}
    if unknown := sorted(given.keys() - (kinds.keys() - _COMMAND_LINE_ONLY)):
        raise UsageError(f"There is no option {unknown[0]!r} here; see stream-engine run --help.")
    values = {
        name: value for name, value in (inherited | given).items() if name in kinds and value is not None
    }
    for name, value in values.items():
        plain = msgspec.to_builtins(value, enc_hook=_plain) if name != "model" else value
        if kinds[name] == tuple[str, ...] and isinstance(plain, str):
            plain = [plain]
        try:
            values[name] = plain if name == "model" else msgspec.convert(plain, kinds[name])
        except msgspec.ValidationError as error:
            raise UsageError(f"{name}={value!r} is not valid: {error}.") from None
    return form(**values)


def _plain(value: Any) -> object:
    """A numpy number, or a path."""
    return value.item() if hasattr(value, "item") else str(value)
