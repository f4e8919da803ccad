"""`stream-engine run`: runs a job as the whole process, and shows how it goes."""

import logging
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from itertools import islice

from ..engine.batch import Batch
from ..engine.core import Engine
from ..engine.durations import duration_text
from ..engine.options import RunOptions
from ..engine.plan import Plan
from ..engine.ports import Source
from ..engine.records import Records
from ..errors import StreamEngineError, counted, quoted
from ..runtime.assembly import assemble
from ..runtime.jobs import Job, history_for
from ..runtime.pipeline import Pipeline
from ..runtime.stats import RunStats
from .console import printable
from .display import LatestForecasts, show
from .footprint import share_heap, skip_blas_probe
from .process import notify_ready, run_until_stopped

log = logging.getLogger(__name__)

LISTENING_TIME = 10  # seconds, for a source that never ends
_MOST_KEYS = 50


def run_job(addresses: Sequence[str], options: RunOptions) -> None:
    given = [(address, options) for address in addresses] + [*options.sources]
    sources, plan = assemble(given, options)
    job = Job(sources, plan, options, "-", history := history_for(given, plan))
    if options.dry_run:
        _report_steps(plan, warm=False)
        dry_run(sources, plan, history)
        return

    stats, outputs = job.stats, job.outputs
    display: AbstractContextManager[object] = nullcontext()
    screen = next((n for n, (to, _) in enumerate(outputs) if to == "-" and sys.stdout.isatty()), None)
    if screen is not None and outputs[screen][1].format is None:
        job.sinks[screen] = table = LatestForecasts(plan.horizon)
        display = show(stats, table)
    elif sys.stderr.isatty() and screen is None:
        display = show(stats)
    skip_blas_probe()
    if not any(source.files for source in sources):
        share_heap()
    with ExitStack() as resources:
        pipeline = job.open(resources, notify_ready, lambda: _check_used(job))
        _report_steps(plan, warm=bool(job.journal and job.journal.warm))
        resources.callback(_report_totals, job, pipeline)
        with display:
            run_until_stopped(pipeline)


def _check_used(job: Job) -> None:
    if job.stats.faults and not job.live and not (job.stats.records or (job.journal and job.journal.warm)):
        raise StreamEngineError("Nothing in the source could be used; the warnings above say why.")


def _report_totals(job: Job, pipeline: Pipeline) -> None:
    if job.stats.records:
        # With state, most keys may have left memory.
        keys = f" for {counted(len(job.engine.keys), 'key')}" if job.journal is None else ""
        if len(job.publish) < len(job.sinks):
            log.info("%s%s.", counted(job.stats.records, "record"), keys)
        for sink, which in job.publish.items():
            where = f", the {which} only, to {sink.label}" if len(job.sinks) > 1 else ""
            log.info("%s%s%s.", counted(pipeline.written(sink), "record"), keys, where)
    job.stats.log_totals()


def _report_steps(plan: Plan, *, warm: bool) -> None:
    chosen = {(r.bars.span, r.settings.horizon, r.bars.step) for r in plan.rules if r.bars and r.bars.span}
    for span, steps, step in sorted(chosen):
        said = duration_text(span), counted(steps, "step"), duration_text(step), " for a new key" * warm
        log.info("A horizon of %s is %s of %s%s; choose another step with --every.", *said)


class _Placing(Engine):
    def process(self, batch: Batch) -> Iterator[list[Records]]:
        deque(self.place(batch), maxlen=0)
        yield from ()


def dry_run(sources: Sequence[Source], plan: Plan, history: Source | None) -> None:
    """Read the sources and report what a run would find, without forecasting or writing."""
    engine, stats, live = _Placing(plan), RunStats(), any(source.live for source in sources)
    pipeline = Pipeline(sources, engine, [], stats, history=history, acknowledge=False)
    run_until_stopped(pipeline, LISTENING_TIME if live else None)
    lines = [f"Keys: {len(engine.keys):,}"]
    for key, series in islice(engine.keys.resident.items(), _MOST_KEYS):
        if series.lends:
            lines.append(f"  {key!r}: the future of {quoted(series.known.tables, 100)}, for other keys")
            continue
        inputs = f"; inputs {quoted(series.inputs, 100)}" if series.inputs else ""
        columns = f"channels {quoted(series.channels, 100)}{inputs}"
        lines.append(f"  {key!r}: {series.seq:,} ticks; {columns}; clock: {series.describe_clock()}")
    if len(engine.keys) > _MOST_KEYS:
        lines.append(f"  and {len(engine.keys) - _MOST_KEYS:,} more")
    lines += [f"Rejects and warnings: {stats.faults.total():,}", *(f"  {line}" for line in stats.totals())]
    print("\n".join(map(printable, lines)))
