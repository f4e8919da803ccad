"""`--dry-run`: reads the source and reports what a run would find, without forecasting or writing."""

from itertools import islice

from ..engine.batch import Batch, quoted
from ..engine.core import Engine
from ..engine.pipeline import Pipeline
from ..engine.ports import Source
from ..engine.records import Records
from ..engine.tally import Tally
from .console import printable
from .signals import run_until_stopped

LISTENING_TIME = 10  # seconds, for a source that never ends
_MOST_KEYS = 50


def dry_run(source: Source, engine: Engine) -> None:
    def place(batch: Batch) -> list[Records]:
        engine.place(batch)
        return []

    tally = Tally()
    run_until_stopped(Pipeline(source, place, [], tally), LISTENING_TIME if source.live else None)
    lines = [f"Keys: {len(engine.series):,}"]
    for key, series in islice(engine.series.items(), _MOST_KEYS):
        inputs = f"; inputs {quoted(series.inputs, 100)}" if series.inputs else ""
        columns = f"channels {quoted(series.channels, 100)}{inputs}"
        lines.append(f"  {key!r}: {series.seq:,} ticks; {columns}; clock: {series.describe_clock()}")
    if len(engine.series) > _MOST_KEYS:
        lines.append(f"  and {len(engine.series) - _MOST_KEYS:,} more")
    lines += [f"Rejects and warnings: {tally.faults.total():,}", *(f"  {line}" for line in tally.totals())]
    print("\n".join(map(printable, lines)))
