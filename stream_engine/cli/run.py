"""`stream-engine run`: builds the pipeline that the options describe."""

import gc
import logging
import os
import stat
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from ..engine.core import Engine
from ..engine.limits import Capacity
from ..engine.pipeline import Pipeline
from ..engine.ports import Format, Reading, Sink, Source, Writing
from ..engine.registry import sink_for, source_for
from ..engine.tally import Tally
from ..errors import StreamEngineError, UsageError
from ..models.settings import Settings
from .display import LatestForecasts, show
from .dry_run import dry_run
from .signals import run_until_stopped

log = logging.getLogger(__name__)

_FORECASTS_PER_BATCH = 400_000  # ticks x channels x horizon: about 10 MB as arrays, and 30 MB as JSON


class Job(Struct, frozen=True):
    source: str
    sinks: list[str]
    reading: Reading
    settings: Settings
    format: Format | None
    clocked: bool
    capacity: Capacity
    dry_run: bool


def run_job(job: Job) -> None:
    _check_reading(job.reading)
    horizon = job.settings.horizon
    source = source_for(job.source, replace(job.reading, batch_values=_FORECASTS_PER_BATCH // horizon))
    writing = Writing(horizon, job.format or "nested", source.live)
    sinks = [sink_for(address, writing) for address in job.sinks]
    _check_files(source, sinks)
    engine = Engine(job.settings, clocked=job.clocked, capacity=job.capacity)
    if job.dry_run:
        dry_run(source, engine)
        return

    tally = Tally()
    display: AbstractContextManager[object] = nullcontext()
    on_screen = "-" in job.sinks and sys.stdout.isatty()
    if on_screen and job.format is None:
        sinks[job.sinks.index("-")] = table = LatestForecasts(horizon)
        display = show(tally, table)
    elif sys.stderr.isatty() and not on_screen:
        display = show(tally)
    # Records are millions of short-lived lists with no cycles, which the collector would keep scanning.
    gc.set_threshold(1_000_000)
    try:
        with display:
            run_until_stopped(Pipeline(source, engine.process, sinks, tally))
    finally:
        if tally.records:
            log.info("%s for %s.", _counted(tally.records, "record"), _counted(len(engine.series), "key"))
        for line in tally.totals():
            log.warning("%s", line)
    if tally.faults and not tally.records and not source.live:
        raise StreamEngineError("Nothing in the source could be used; the warnings above say why.")


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _check_reading(reading: Reading) -> None:
    try:
        "".encode(reading.encoding)
    except LookupError:
        raise UsageError(f"--encoding {reading.encoding!r} is unknown; try cp1252 or utf-16.") from None
    named = [name.casefold() for name in reading.values + reading.inputs]
    if twice := next((name for name in named if named.count(name) > 1), None):
        raise UsageError(f"{twice!r} is given twice; name a column once, as --value or as --input.")


def _check_files(source: Source, sinks: Sequence[Sink]) -> None:
    taken = {_identity(source.file): "the input"}
    for sink in sinks:
        if (identity := _identity(sink.file)) is not None and identity in taken:
            name = repr(str(sink.file)) if isinstance(sink.file, Path) else "Standard output"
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
