"""Draws the manual's diagrams: `make docs`. Their forecasts, bars and alerts come from the product.

Each has a white ground of its own, so it reads the same on a light page and a dark one.
"""

import ast
import asyncio
import re
from collections.abc import AsyncIterator, Iterable
from itertools import pairwise
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from stream_engine import Forecaster, forecasts

HERE = Path(__file__).parent
INK, GREY, BLUE, RED, PALE = "#1c2330", "#626d80", "#2563eb", "#c62828", "#eef2fb"
START, HOUR, DAY = 1_800_057_600, 3600, 86_400  # a midnight
STYLE = {"font.size": 11, "text.color": INK, "figure.constrained_layout.use": True}


def records(seconds: Iterable[float], values: Iterable[float], **options: Any) -> list[Any]:
    async def ticks() -> AsyncIterator[dict[str, float]]:
        for second, value in zip(seconds, values, strict=True):
            yield {"time": START + int(second), "value": float(value)}

    async def gather() -> list[Any]:
        return [record async for record in forecasts(ticks(), **options)]

    return asyncio.run(gather())


def label(
    axes: Axes, text: str, at: tuple[float, float], place: tuple[float, float], colour: str = INK
) -> None:
    line = {"arrowstyle": "-", "color": GREY, "linewidth": 0.8}
    axes.annotate(text, at, place, color=colour, ha="center", va="center", arrowprops=line)


def span(axes: Axes, text: str, start: float, end: float, height: float) -> None:
    arrow = {"arrowstyle": "<->", "color": GREY, "shrinkA": 0, "shrinkB": 0}
    axes.annotate("", (start, height), (end, height), arrowprops=arrow)
    axes.annotate(text, ((start + end) / 2, height), (0, -15), textcoords="offset points", ha="center")


def fan() -> Figure:
    hours, shown, horizon = np.arange(1208), 22, 12
    values = (5 - 3 * np.cos(hours * np.pi / 12)) * np.random.default_rng(1).lognormal(0, 0.14, len(hours))
    forecaster = Forecaster(horizon=horizon, quantiles=(0.25, 0.75))
    forecaster.learn(values, times=START + HOUR * hours)
    forecast, past, ahead = forecaster.forecast(), np.arange(1 - shown, 1), np.arange(1, horizon + 1)

    figure, axes = plt.subplots(figsize=(9, 2.7))
    axes.plot(past, values[-shown:], "o-", color=INK, linewidth=1, markersize=4)
    axes.fill_between(ahead, forecast.lower, forecast.upper, color=BLUE, alpha=0.16, linewidth=0)
    axes.fill_between(ahead, *forecast.quantiles.T, color=BLUE, alpha=0.24, linewidth=0)
    axes.plot(ahead, forecast.value, "o-", color=BLUE, markersize=4)
    axes.axvline(0, color=GREY, linestyle=":", linewidth=1)
    label(axes, "a tick", (-12, values[-13]), (-9.5, 7.5))
    label(axes, "observed", (0, values[-1]), (-3.5, 8.5))
    label(axes, "upper", (7, forecast.upper[6]), (11, 10.6), BLUE)
    label(axes, "value: the median", (9, forecast.value[8]), (15.3, 8.6), BLUE)
    label(axes, "quantiles\n0.25 to 0.75", (11, forecast.quantiles[10, 1]), (15.8, 5.6), BLUE)
    label(axes, "lower", (6, forecast.lower[5]), (5, 3.4), BLUE)
    span(axes, "horizon: 12 steps", 0, horizon, 0.8)
    span(axes, "one step", -8, -7, 0.8)
    axes.set(xlim=(-shown, 19), ylim=(-0.8, 11.5))
    axes.axis("off")
    return figure


def bars() -> Figure:
    minutes = np.array([0.6, 1.5, 3.9, 5.8, 6.4, 7.1, 9.2, 16.3, 18.6])
    values = np.array([20.2, 20.9, 20.6, 21.0, 21.7, 22.2, 21.8, 21.2, 20.5])
    made = records(60 * minutes, values, every="5m")
    ends, closes = 5 * np.arange(1, len(made) + 1), [bar.channels["value"].observed for bar in made]

    figure, (ticks, steps) = plt.subplots(2, figsize=(9, 3.4), sharex=True, sharey=True)
    ticks.plot(minutes, values, "o", color=INK)
    steps.plot(ends, closes, color=BLUE, linewidth=1)
    for end, close, bar in zip(ends, closes, made, strict=True):
        steps.plot(end, close, "o", color=BLUE, markersize=9, markerfacecolor="white" if bar.filled else BLUE)
        steps.text(end - 0.3, close + 0.35, f"filled: {close}" if bar.filled else str(close), ha="right")
    ticks.text(12.5, 21.2, "no tick", ha="center", color=GREY)
    ticks.set_title("Ticks come when they like", loc="left", fontsize=11)
    steps.set_title("--every 5m gives each bar its last tick, stamped at its end", loc="left", fontsize=11)
    for axes in (ticks, steps):
        for end in ends[::2]:
            axes.axvspan(end - 5, end, color=PALE, zorder=0)
        axes.set(yticks=[], ylim=(19.8, 22.9), xlim=(-0.2, 20.4))
        axes.spines[["left", "top", "right"]].set_visible(False)
    steps.set_xticks([0, *ends], [f"10:{minute:02}" for minute in (0, *ends)])
    return figure


def commit() -> Figure:
    """The order that stream_engine/runtime/pipeline.py sets out."""
    steps = {
        "take": (0, 1, "Take", "a batch from\nthe source"),
        "journal": (1, 1, "Journal", "kill -9 can no\nlonger lose it"),
        "commit": (2, 2, "Commit", "nor can a\npower cut"),
        "acknowledge": (3, 2, "Acknowledge", "the broker may\nforget it"),
        "forecast": (2, 0, "Forecast", "without waiting\nfor the commit"),
        "send": (3, 0, "Send", "until each sink\nconfirms"),
        "checkpoint": (4, 1, "Checkpoint", "store the keys,\ntrim the journal"),
    }
    figure, axes = plt.subplots(figsize=(9, 2.6))
    boxes = {}
    for name, (x, y, title, note) in steps.items():
        frame = {"boxstyle": "round,pad=0.5", "facecolor": PALE, "edgecolor": BLUE}
        boxes[name] = axes.text(x, y, f"\n{note}", ha="center", va="center", bbox=frame, linespacing=1.4)
        axes.text(x, y + 0.33, title, ha="center", va="center", weight="bold", color=BLUE)
    for path in ("take journal commit acknowledge", "journal forecast send checkpoint"):
        for before, after in pairwise(path.split()):
            ends = {"patchA": boxes[before].get_bbox_patch(), "patchB": boxes[after].get_bbox_patch()}
            arrow = {"arrowstyle": "-|>", "color": INK, **ends}
            axes.annotate("", steps[after][:2], steps[before][:2], arrowprops=arrow)
    axes.set(xlim=(-0.45, 4.45), ylim=(-0.7, 2.7))
    axes.axis("off")
    return figure


def limits() -> Figure:
    days, noise = np.arange(0, 45, 1 / 48), np.random.default_rng(0).normal
    shapes = {
        "A disk that is emptied": ("> 95 within 14d", 60 + days % 29),
        "A log rotation that fails": ("> 95 within 14d", 55 + 6 * np.where(days < 38, days % 1, days - 38)),
        "A tank whose refill is missed": (
            "< 10 within 2d",
            95 - 13 * np.where(days < 35, days % 5, days - 35),
        ),
    }
    figure, panels = plt.subplots(1, len(shapes), figsize=(9, 2.7))
    for axes, (title, (rule, values)) in zip(panels, shapes.items(), strict=True):
        events, kept = [], values > 0
        values = values[kept] + noise(0, 0.1, kept.sum())
        records(np.round(DAY * days[kept]), values, alert=rule, on_alert=events.append)
        changes = [*(days[event.seq - 1] for event in events), days[kept][-1]]
        for start, end in zip(changes[::2], changes[1::2], strict=False):
            axes.axvspan(start, end, color=RED, alpha=0.25, linewidth=0)
        axes.plot(days[kept], values, color=BLUE, linewidth=1)
        axes.axhline(float(rule.split()[1]), color=RED, linestyle="--", linewidth=1)
        axes.set_title(f"{title}\n'{rule}'", fontsize=11)
        axes.set_xlabel("days")
    return figure


def notebook() -> str:
    """What a notebook shows after the guide's cells."""
    cells = re.findall(r"```python\n(.*?)```", (HERE.parent / "notebook.md").read_text("utf-8"), re.DOTALL)
    *statements, last = ast.parse("\n".join(cells)).body
    names: dict[str, Any] = {}
    exec(ast.unparse(statements), names)
    return eval(ast.unparse(last), names)._repr_svg_()


def main() -> None:
    with plt.rc_context(STYLE):
        for draw in (fan, bars, commit, limits):
            draw().savefig(HERE / f"{draw.__name__}.png", dpi=130, facecolor="white")
    (HERE / "forecast.svg").write_text(notebook(), "utf-8")


if __name__ == "__main__":
    main()
