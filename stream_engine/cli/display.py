"""What a terminal shows while a run lasts: a table of the latest forecasts, a chart, and a progress bar."""

import math
import sys
from collections.abc import Sequence

import numpy as np
from rich import box
from rich.cells import cell_len
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from ..engine.ports import Sink
from ..engine.records import Records
from ..errors import counted
from ..models.candidates import METHODS
from ..numerics.arrays import Floats
from ..runtime.stats import RunStats
from .console import printable

_MOST_ROWS = 200
_NAMES, _LESSER = ("key", "channel"), ("model", "seq", "next")  # columns; the latter go in this order
_GUTTER, _SHORTEST_NAME = 2, 12  # characters
_BRAILLE, _DOTS = 0x2800, np.array([[1, 8], [2, 16], [4, 32], [64, 128]])  # each dot's bit in a character
_SHADES = " ░▒"  # by the number of bands over a character
_AS_ASCII = str.maketrans({"░": ".", "▒": ":", "╌": "-"} | {chr(_BRAILLE + n): "*" for n in range(256)})
_LABEL = 6  # characters


class LatestForecasts(Sink):
    """Keeps the newest record of as many keys as a screen could show."""

    def __init__(self, horizon: int) -> None:
        self._horizon = horizon
        self._rows: dict[str, list[list[str]]] = {}

    async def write(self, batch: Sequence[Records]) -> None:
        for key, records in {records.key: records for records in batch}.items():
            if key in self._rows or len(self._rows) < _MOST_ROWS:
                self._rows[key] = [_row(records, index) for index in range(len(records.channels))]

    def table(self, height: int, width: int) -> Table | None:
        rows = [row for channels in list(self._rows.values()) for row in channels]
        if not rows:
            return None
        caption = f"Only the first {height} rows fit." if len(rows) > height else None
        headings = *_NAMES, "seq", "now", "next", f"in {self._horizon}", "interval", "skill", "model"
        columns = _fitted(
            {heading: cells for heading, *cells in zip(headings, *rows[:height], strict=True)}, width
        )
        table = Table(box=box.SIMPLE_HEAD, caption=caption, padding=(0, 0, 0, 1))
        for heading in columns:
            table.add_column(heading, justify="left" if heading in _NAMES else "right", no_wrap=True)
        for row in zip(*columns.values(), strict=True):
            table.add_row(*map(Text, row))
        return table


def _fitted(columns: dict[str, list[str]], width: int) -> dict[str, list[str]]:
    """The lesser columns give way to the names. Then those lose their starts, which keys often share."""

    def widest(heading: str) -> int:
        return max(map(cell_len, [heading, *columns[heading]]))

    def excess() -> int:
        return sum(widest(heading) + _GUTTER for heading in columns) + 1 - width

    for heading in _LESSER:
        if excess() > 0:
            del columns[heading]
    for heading in sorted(_NAMES, key=widest, reverse=True):
        room = max(widest(heading) - excess(), _SHORTEST_NAME)
        columns[heading] = [
            name if len(name) <= room else ".." + name[2 - room :] for name in columns[heading]
        ]
    return columns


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


def chart(past: Floats, fan: Floats, limit: float, width: int, height: int, *, ascii_only: bool) -> Text:
    """Values and then their forecast, in characters. `limit` is a level to rule, or NaN.

    `fan` is (steps, the value and then pairs of bounds).
    """
    runs = np.vstack([np.repeat(past[:, None], fan.shape[1], axis=1), fan])
    low, high = np.fmin(runs.min(), limit), np.fmax(runs.max(), limit)
    # The row of dots that each run reaches at each column's edge, from the top.
    columns = width - _LABEL - 2
    steps = np.linspace(0, len(runs) - 1, 2 * columns + 1)
    line, *bounds = (
        np.rint((high - np.interp(steps, range(len(runs)), run)) / (high - low) * (4 * height - 1))
        for run in runs.T
    )
    rows = np.arange(4 * height)[:, None]
    dots = (np.minimum(line[:-1], line[1:]) <= rows) & (rows <= np.maximum(line[:-1], line[1:]))
    codes = np.einsum("yjxi,ji->yx", dots.reshape(height, 4, columns, 2), _DOTS)
    middles, now = rows[::4] + 1.5, min(int(np.sum(steps[1::2] < len(past))), columns - 1)
    depths = np.zeros(codes.shape, int)
    for lower, upper in zip(bounds[::2], bounds[1::2], strict=True):
        depths += (upper[1::2] - 1 <= middles) & (middles <= lower[1::2] + 1)
    ruled = np.rint((high - limit) / (high - low) * (4 * height - 1)) // 4
    text = Text(no_wrap=True)
    for y in range(height):
        label = {0: f"{high:.3g}", height - 1: f"{low:.3g}"}.get(y, "")
        text.append("\n" * bool(y) + label.rjust(_LABEL) + " ", "dim")
        for x, code in enumerate(codes[y].tolist()):
            if x == now:
                text.append("|" if ascii_only else "┊", "dim")
            if code:
                mark, style = chr(_BRAILLE + code), "bold cyan" if x >= now else ""
            else:
                mark, style = ("╌", "red") if y == ruled else (_SHADES[depths[y, x] * (x >= now)], "cyan")
            text.append(mark.translate(_AS_ASCII) if ascii_only else mark, style)
    return text


def show(stats: RunStats, latest: LatestForecasts | None = None) -> Live:
    """With a table, on standard output and left there; without, on standard error and wiped at the end."""
    console = Console(stderr=latest is None)

    def render() -> RenderableType:
        table = latest.table(max(1, console.height - 8), console.width) if latest else None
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
