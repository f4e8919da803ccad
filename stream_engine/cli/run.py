"""`stream-engine run`: builds the pipeline that the options describe."""

import gc
import logging
import os
import stat
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path

from ..engine.assembly import assemble
from ..engine.core import Engine
from ..engine.durations import duration_text
from ..engine.options import RunOptions
from ..engine.pipeline import Pipeline
from ..engine.plan import Plan
from ..engine.ports import Sink, Source, Writing
from ..engine.registry import sink_for
from ..engine.tally import Tally
from ..errors import StreamEngineError, UsageError
from ..state.storage import open_storage, recording_path, state_path
from .display import LatestForecasts, show
from .dry_run import dry_run
from .signals import run_until_stopped
from .systemd import notify_ready
from .watchers import watchers

log = logging.getLogger(__name__)


def run_job(addresses: Sequence[str], options: RunOptions) -> None:
    sources, plan = assemble([(address, options) for address in addresses] + [*options.sources], options)
    live = any(source.live for source in sources)
    lasting = live or state_path(options, sources) is not None
    outputs = [*((address, options) for address in options.to), *options.sinks] or [("-", options)]
    sinks = [sink_for(to, Writing(plan.horizon, own.format or "nested", lasting)) for to, own in outputs]
    _check_files(sources, sinks, recording_path(options))
    _report_steps(plan)
    if options.dry_run:
        dry_run(sources, plan)
        return

    tally = Tally()
    display: AbstractContextManager[object] = nullcontext()
    screen = next((n for n, (to, _) in enumerate(outputs) if to == "-" and sys.stdout.isatty()), None)
    if screen is not None and outputs[screen][1].format is None:
        sinks[screen] = table = LatestForecasts(plan.horizon)
        display = show(tally, table)
    elif sys.stderr.isatty() and screen is None:
        display = show(tally)
    latest = [sink for sink, (_, own) in zip(sinks, outputs, strict=True) if own.publish == "latest"]
    # Records are millions of short-lived lists with no cycles, which the collector would keep scanning.
    gc.set_threshold(1_000_000)
    with ExitStack() as resources:
        engine, inbox, recorder = open_storage(options, sources, plan, tally, resources)
        sinks += watchers(options, tally, [*sources, *sinks], engine)
        pipeline = Pipeline(
            sources,
            engine,
            sinks,
            tally,
            latest=latest,
            inbox=inbox,
            recorder=recorder,
            on_ready=notify_ready,
        )
        resources.callback(_report_totals, tally, engine, inbox is not None)
        with display:
            run_until_stopped(pipeline)
    if tally.faults and not live and not (tally.records or (inbox and inbox.warm)):
        raise StreamEngineError("Nothing in the source could be used; the warnings above say why.")


def _report_totals(tally: Tally, engine: Engine, stored: bool) -> None:
    if tally.records:
        keys = "" if stored else f" for {_counted(len(engine.keys), 'key')}"  # most may have left memory
        log.info("%s%s.", _counted(tally.records, "record"), keys)
    for line in tally.totals():
        log.warning("%s", line)


def _report_steps(plan: Plan) -> None:
    chosen = {(r.bars.span, r.settings.horizon, r.bars.step) for r in plan.rules if r.bars and r.bars.span}
    for span, steps, step in sorted(chosen):
        said = duration_text(span), _counted(steps, "step"), duration_text(step)
        log.info("A horizon of %s is %s of %s; choose another step with --every.", *said)


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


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
