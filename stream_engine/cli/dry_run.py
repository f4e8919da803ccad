"""`--dry-run`: reads the source and reports what a run would find, without forecasting or writing."""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice

from ..engine.batch import Batch
from ..engine.core import Engine
from ..engine.flow.inbox import Inbox
from ..engine.flow.pipeline import Pipeline
from ..engine.flow.tally import Tally
from ..engine.plan import Plan
from ..engine.ports import Source
from ..engine.records import Records
from ..engine.wording import quoted
from .console import printable
from .signals import run_until_stopped

LISTENING_TIME = 10  # seconds, for a source that never ends
_MOST_KEYS = 50


class _Placing(Engine):
    def process(self, batch: Batch) -> Iterator[list[Records]]:
        deque(self.place(batch), maxlen=0)
        yield from ()


class _Unacknowledged(Inbox):
    """Leaves the ticks with their broker, for the real run."""

    async def acknowledge(self, source: Source, batch: Batch) -> None:
        pass


def dry_run(sources: Sequence[Source], plan: Plan) -> None:
    engine, tally, live = _Placing(plan), Tally(), any(source.live for source in sources)
    pipeline = Pipeline(sources, engine, [], tally, inbox=_Unacknowledged(sources, tally))
    run_until_stopped(pipeline, LISTENING_TIME if live else None)
    lines = [f"Keys: {len(engine.keys):,}"]
    for key, series in islice(engine.keys.resident.items(), _MOST_KEYS):
        inputs = f"; inputs {quoted(series.inputs, 100)}" if series.inputs else ""
        columns = f"channels {quoted(series.channels, 100)}{inputs}"
        lines.append(f"  {key!r}: {series.seq:,} ticks; {columns}; clock: {series.describe_clock()}")
    if len(engine.keys) > _MOST_KEYS:
        lines.append(f"  and {len(engine.keys) - _MOST_KEYS:,} more")
    lines += [f"Rejects and warnings: {tally.faults.total():,}", *(f"  {line}" for line in tally.totals())]
    print("\n".join(map(printable, lines)))
