"""`stream-engine run`: runs a job as the whole process, and shows how it goes."""

import logging
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext

from ..engine.assembly import assemble
from ..engine.durations import duration_text
from ..engine.flow.pipeline import Pipeline
from ..engine.options import RunOptions
from ..engine.plan import Plan
from ..engine.wording import counted
from ..errors import StreamEngineError
from ..jobs.job import Job
from .display import LatestForecasts, show
from .dry_run import dry_run
from .footprint import share_heap, skip_blas_probe
from .signals import run_until_stopped
from .systemd import notify_ready

log = logging.getLogger(__name__)


def run_job(addresses: Sequence[str], options: RunOptions) -> None:
    sources, plan = assemble([(address, options) for address in addresses] + [*options.sources], options)
    job = Job(sources, plan, options, default="-")
    _report_steps(plan)
    if options.dry_run:
        dry_run(sources, plan)
        return

    tally, outputs = job.tally, job.outputs
    display: AbstractContextManager[object] = nullcontext()
    screen = next((n for n, (to, _) in enumerate(outputs) if to == "-" and sys.stdout.isatty()), None)
    if screen is not None and outputs[screen][1].format is None:
        job.sinks[screen] = table = LatestForecasts(plan.horizon)
        display = show(tally, table)
    elif sys.stderr.isatty() and screen is None:
        display = show(tally)
    skip_blas_probe()
    if job.live:
        share_heap()
    with ExitStack() as resources:
        pipeline = job.open(resources, notify_ready, lambda: _check_used(job))
        resources.callback(_report_totals, job, pipeline)
        with display:
            run_until_stopped(pipeline)


def _check_used(job: Job) -> None:
    if job.tally.faults and not job.live and not (job.tally.records or (job.journal and job.journal.warm)):
        raise StreamEngineError("Nothing in the source could be used; the warnings above say why.")


def _report_totals(job: Job, pipeline: Pipeline) -> None:
    if job.tally.records:
        # With state, most keys may have left memory.
        keys = f" for {counted(len(job.engine.keys), 'key')}" if job.journal is None else ""
        if len(job.latest) < len(job.sinks):
            log.info("%s%s.", counted(job.tally.records, "record"), keys)
        for sink in job.latest:
            where = f", the latest only, to {sink.label}" if len(job.sinks) > 1 else ""
            log.info("%s%s%s.", counted(pipeline.written(sink), "record"), keys, where)
    job.tally.log_totals()


def _report_steps(plan: Plan) -> None:
    chosen = {(r.bars.span, r.settings.horizon, r.bars.step) for r in plan.rules if r.bars and r.bars.span}
    for span, steps, step in sorted(chosen):
        said = duration_text(span), counted(steps, "step"), duration_text(step)
        log.info("A horizon of %s is %s of %s; choose another step with --every.", *said)
