"""A channel's results as rows of text, which the terminal and the report both show."""

import numpy as np

from .figures import figure, interval, percent
from .results import ChannelResults, Result
from .scores import CONFIDENCE, Score

Table = list[list[str]]  # the first row is the heading

_MOST_STEPS = 24


def steps_table(result: Result) -> Table:
    heading = ["ahead", "count", "MAE", "RMSE", "skill", f"{CONFIDENCE:.0%} interval"]
    rows = [[*heading, "coverage", "width", "direction", "calls", "ties"]]
    for score in _shown(result):
        calls = score.direction
        rows.append(
            [
                *(str(score.step or "all"), f"{score.count:,}", figure(score.mae), figure(score.rmse)),
                *(percent(score.skill, "+"), interval(score), percent(score.coverage), figure(score.width)),
                *(percent(calls.hit_rate), f"{calls.hits + calls.misses:,}", f"{calls.ties:,}"),
            ]
        )
    return rows


def comparison_table(channel: ChannelResults) -> Table:
    """Each model's skill, side by side."""
    rows = [["skill ahead", *(result.label for result in channel.models)]]
    for scores in zip(*map(_shown, channel.models), strict=True):
        rows.append([str(scores[0].step or "all"), *(percent(score.skill, "+") for score in scores)])
    return rows


def caption(channel: ChannelResults) -> str:
    return f"{channel.clock}; intervals aim to cover {100 * channel.level:.6g}%"


def _shown(result: Result) -> list[Score]:
    """A long horizon is thinned out, most at its far end."""
    steps = result.steps
    if len(steps) > _MOST_STEPS:
        steps = [steps[int(step) - 1] for step in np.unique(np.geomspace(1, len(steps), _MOST_STEPS).round())]
    return [*steps, result.overall]
