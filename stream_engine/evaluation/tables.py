"""A channel's results as tables of text, for the terminal and the report alike."""

import math

from .results import ChannelResults, Result, figure, interval, percent
from .risk import Risk, thinned
from .scorecard import CONFIDENCE, Score, ratio
from .totals import TotalScore

Table = list[list[str]]  # the first row is the heading


def _step_cells(channel: ChannelResults, step: int | None) -> list[str]:
    """The steps ahead, and that in time if they have a length."""
    return [str(step or "all"), *[channel.ahead(step) if step else "-"] * bool(channel.step)]


def _steps_table(channel: ChannelResults, result: Result, rows_at_most: int) -> Table:
    heading = ["ahead", *["time"] * bool(channel.step), "count", "MAE", "RMSE", "pinball", "skill"]
    heading += [f"{CONFIDENCE:.0%} interval", *["seasonal skill"] * bool(result.season)]
    rows = [[*heading, "coverage", "width", "direction", "calls", "ties"]]
    for score in _shown(result, rows_at_most):
        calls = score.direction
        rows.append(
            [
                *_step_cells(channel, score.step),
                *(f"{score.count:,}", figure(score.mae), figure(score.rmse)),
                *(figure(score.pinball), percent(score.skill, "+"), interval(score.skill_interval)),
                *[percent(score.seasonal_skill, "+")] * bool(result.season),
                *(percent(score.coverage), figure(score.width)),
                *(percent(calls.hit_rate), f"{calls.hits + calls.misses:,}", f"{calls.ties:,}"),
            ]
        )
    return rows


def _breaches_table(channel: ChannelResults, result: Result) -> Table:
    """Each quantile, at the nearest step and at the farthest."""
    steps = dict.fromkeys([1, len(result.steps)])
    heading = ["quantile", "expected"]
    for step in steps:
        heading += [f"breaches at {channel.ahead(step)}", "rate", "Kupiec p", "Christoffersen p"]
    rows: dict[float, list[str]] = {}
    for each in {(b.quantile, b.step): b for b in result.breaches if b.step in steps}.values():
        row = rows.setdefault(each.quantile, [f"{each.quantile:g}", percent(each.expected)])
        row += [f"{each.breaches:,}", percent(each.rate), *map(_p_value, (each.kupiec, each.christoffersen))]
    return [heading, *(rows[quantile] for quantile in sorted(rows))]


def _p_value(p: float) -> str:
    return "-" if math.isnan(p) else "<0.001" if p < 0.001 else f"{p:.3f}"


def _risk_table(channel: ChannelResults, risk: Risk) -> Table:
    rows = [["risk ahead", *["time"] * bool(channel.step)]]
    rows[0] += ["tail pinball", "EWMA's", "ratio", "QLIKE", "EWMA's", "constant's"]
    for each in risk.steps:
        losses = each.pinball, each.ewma_pinball, ratio(each.pinball, each.ewma_pinball)
        qlikes = each.qlike, each.ewma_qlike, each.constant_qlike
        rows.append([*_step_cells(channel, each.step), *map(figure, (*losses, *qlikes))])
    return rows


def _totals_table(score: TotalScore) -> Table:
    errors = score.rmse, score.naive_rmse, ratio(score.rmse, score.naive_rmse), score.bias
    return [
        ["totals", "RMSE", "last period's", "ratio", "bias", "coverage", "width"],
        [f"{score.count:,}", *map(figure, errors), percent(score.coverage), figure(score.width)],
    ]


def tables(channel: ChannelResults, result: Result, rows_at_most: int = 0) -> dict[str, Table]:
    """By their titles. A horizon of up to `rows_at_most` steps is not thinned."""
    horizon = len(result.steps)
    title = "Each step ahead" + _left_out(len(_shown(result, rows_at_most)) - 1, horizon)
    found = {title: _steps_table(channel, result, rows_at_most)}
    if result.overall.count:
        found["Breaches of each quantile"] = _breaches_table(channel, result)
    if result.risk:
        title = "Risk, on returns in percent" + _left_out(len(result.risk.steps), horizon)
        found[title] = _risk_table(channel, result.risk)
    if result.totals:
        found["The next period's total"] = _totals_table(result.totals)
    return found


def comparison_table(channel: ChannelResults, rows_at_most: int = 0) -> tuple[str, Table]:
    """Each model's skill, side by side, and its title."""
    rows = [["skill ahead", *["time"] * bool(channel.step), *(result.label for result in channel.models)]]
    for scores in zip(*(_shown(result, rows_at_most) for result in channel.models), strict=True):
        rows.append([*_step_cells(channel, scores[0].step), *(percent(score.skill, "+") for score in scores)])
    return "Side by side, against the last value" + _left_out(len(rows) - 2, len(channel.leader.steps)), rows


def caption(channel: ChannelResults, rows_at_most: int = 0) -> str:
    first = channel.models[0]
    parts = [channel.clock, f"intervals aim to cover {100 * channel.level:.6g}%"]
    parts += [f"seasonal skill is against {first.season}"] * bool(first.season)
    if first.foreseen:
        parts.append(f"scored on {first.foreseen:,} forecasts that knew the --future inputs")
    if (rows := len(_shown(first, rows_at_most)) - 1) < len(first.steps):
        parts.append(f"{rows} of the {len(first.steps):,} steps have a row, and --json has them all")
    return "; ".join(parts)


def _left_out(rows: int, horizon: int) -> str:
    return f" ({rows} of {horizon:,} steps)" * (rows < horizon)


def _shown(result: Result, rows_at_most: int) -> list[Score]:
    horizon = len(result.steps)
    steps = result.steps if horizon <= rows_at_most else [result.steps[step - 1] for step in thinned(horizon)]
    return [*steps, result.overall]
