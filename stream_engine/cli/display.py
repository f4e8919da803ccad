"""What a terminal shows while a run lasts: a table of the latest forecasts, and a progress bar."""

import math
import sys
from collections.abc import Sequence

from rich import box
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from ..engine.ports import Sink
from ..engine.records import Records
from ..errors import counted
from ..models.candidates import METHODS
from ..runtime.stats import RunStats
from .console import printable

_MOST_ROWS = 200


class LatestForecasts(Sink):
    """Keeps the newest record of as many keys as a screen could show."""

    def __init__(self, horizon: int) -> None:
        self._horizon = horizon
        self._rows: dict[str, list[list[str]]] = {}

    async def write(self, batch: Sequence[Records]) -> None:
        for key, records in {records.key: records for records in batch}.items():
            if key in self._rows or len(self._rows) < _MOST_ROWS:
                self._rows[key] = [_row(records, index) for index in range(len(records.channels))]

    def table(self, height: int) -> Table | None:
        rows = [row for channels in list(self._rows.values()) for row in channels]
        if not rows:
            return None
        caption = f"Only the first {height} rows fit." if len(rows) > height else None
        table = Table("key", "channel", box=box.SIMPLE_HEAD, caption=caption, padding=(0, 0, 0, 1))
        for heading in ("seq", "now", "next", f"in {self._horizon}", "interval", "skill", "model"):
            table.add_column(heading, justify="right", no_wrap=True)
        for row in rows[:height]:
            table.add_row(*(Text(cell, no_wrap=True) for cell in row))
        return table


def _row(records: Records, channel: int) -> list[str]:
    forecast = records.forecast
    value = forecast.value[-1, :, channel]
    interval = f"{_figure(forecast.lower[-1, -1, channel])}..{_figure(forecast.upper[-1, -1, channel])}"
    return [
        printable(records.key),
        printable(records.channels[channel]),
        str(records.seqs[-1]),
        *map(_figure, (records.observed[-1, channel], value[0], value[-1])),
        interval if forecast.ready[-1] else "learning",
        _figure(forecast.skill[-1, channel], "z.2f"),
        METHODS[forecast.model_index[-1, channel]],
    ]


def _figure(number: float, form: str = ".6g") -> str:
    return format(number, form) if math.isfinite(number) else "-"


def show(stats: RunStats, latest: LatestForecasts | None = None) -> Live:
    """With a table, on standard output and left there; without, on standard error and wiped at the end."""
    console = Console(stderr=latest is None)

    def render() -> RenderableType:
        table = latest.table(max(1, console.height - 8)) if latest else None
        return Group(*([table] if table else []), *_status(stats))

    return Live(
        get_renderable=render,
        console=console,
        transient=latest is None,
        redirect_stdout=False,
        redirect_stderr=sys.stderr.isatty(),
    )


def _status(stats: RunStats) -> list[RenderableType]:
    counts = f"{counted(stats.records, 'record')}, {counted(stats.faults.total(), 'warning')}"
    if stats.progress is None:
        return [counts] if stats.records else []
    line = Table.grid(padding=(0, 1))
    line.add_row(ProgressBar(total=1.0, completed=stats.progress, width=30), f"{stats.progress:4.0%}", counts)
    return [line]
