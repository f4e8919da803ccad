"""`stream-engine backtest`: runs each trial, and prints what they found."""

import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path

import msgspec

from ..engine.options import BacktestOptions
from ..errors import StreamEngineError, UsageError
from ..evaluation.alerts import alert_sentence, occasions_table
from ..evaluation.report import CHARTED, is_report, render
from ..evaluation.results import ChannelResults
from ..evaluation.summary import LISTED, Backtest, gather, is_many, pooled_tables, traces_of
from ..evaluation.tables import Table, caption, comparison_table, tables
from ..evaluation.trial import Trial, trials
from ..runtime.pipeline import Pipeline
from ..runtime.stats import RunStats, SilentStats
from ..state.output import OutputFile, write_all
from ..state.recording import explained
from .console import printable
from .display import show
from .footprint import skip_blas_probe
from .process import run_until_stopped

log = logging.getLogger(__name__)


def run_backtest(
    files: Sequence[str],
    options: BacktestOptions,
    models: Sequence[str],
    json: bool,
    report: Path | None,
    each: bool,
) -> None:
    if report:
        _check_report(report, files)
    skip_blas_probe()
    first, *others = planned = trials(files, options, models, CHARTED if report else 0)
    _run(first, stats := RunStats())
    stats.log_totals()
    if not first.scorer.cards:
        raise StreamEngineError(
            "Nothing in the file could be forecast; see what it holds with run --dry-run."
        )
    for trial in others:
        _run(trial, SilentStats())

    found = gather(planned, json or report is not None)
    try:
        if report:
            _write(report, render(found, traces_of(found, planned), [Path(file).name for file in files]))
    finally:  # a page that cannot be written must not cost the results too
        if json:
            sys.stdout.buffer.write(msgspec.json.encode(found) + b"\n")
        else:
            sys.stdout.writelines(printable(line) + "\n" for line in _lines(found, each))


def _run(trial: Trial, stats: RunStats) -> None:
    with show(stats) if sys.stderr.isatty() else nullcontext():
        run_until_stopped(Pipeline(trial.sources, trial.engine, [trial.scorer, trial.alert_scorer], stats))
    if trial.scorer.stopping:
        raise StreamEngineError("Interrupted before the end of the file, so there are no results.")


def _check_report(report: Path, files: Sequence[str]) -> None:
    if report.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"--report {str(report)!r} is a web page; end its name in .html.")
    if not report.parent.is_dir():
        raise UsageError(f"There is no folder {str(report.parent)!r} to write in; create it first.")
    if report.resolve() in {Path(file).resolve() for file in files}:
        raise UsageError(f"{str(report)!r} is also the input; write to another file.")
    if report.is_file():
        with explained("read", report), report.open("rb") as file:
            start = file.read(4096)
        if start and not is_report(start):
            raise UsageError(
                f"{str(report)!r} exists and is not a backtest's report; give --report a new file, "
                "or delete this one first."
            )


def _write(report: Path, page: str) -> None:
    try:
        with OutputFile(report) as output, output.replacement() as draft:
            write_all(draft, [page.encode(errors="replace")])
    except OSError as error:
        raise StreamEngineError(f"Cannot write {str(report)!r}: {error.strerror}; check --report.") from None
    log.info("Wrote %s.", report)


def _lines(found: Backtest, each: bool) -> Iterator[str]:
    if each or len(found.channels) <= LISTED:
        yield from _of_channels(found.channels)
    else:
        yield f"There are {len(found.channels):,} channels; --each and --json give each one's results."
    if is_many(found):
        for title, table in pooled_tables(found).items():
            yield from ("", title, *[*_aligned(table)][:-1])
    for alert in found.alerts:
        yield from ("", alert_sentence(alert))
        yield from [*_aligned(occasions_table(alert))][:-1] if alert.occasions else ()


def _of_channels(channels: Sequence[ChannelResults]) -> Iterator[str]:
    for channel in channels:
        for result in channel.models:
            yield f"{channel.title}, model {result.label} ({caption(channel)})"
            for table in tables(channel, result).values():
                yield from _aligned(table)
        if len(channel.models) > 1:
            title, table = comparison_table(channel)
            yield f"{channel.title}, {title.lower()}"
            yield from _aligned(table)
    for channel in channels:
        yield f"{channel.title}: {channel.conclusion}"


def _aligned(table: Table) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    yield from ("  ".join(map(str.rjust, row, widths)) for row in table)
    yield ""
