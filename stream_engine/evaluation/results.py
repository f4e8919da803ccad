"""What a backtest found on each channel: as `--json` prints it, in plain words, and as tables of text."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from ..engine.batch import Remarks
from .risk import TAILS, Breaches, Risk, RiskCard, find_breaches, measure_risk, thinned
from .scorecard import CONFIDENCE, Interval, Score, Scorecard, find_season, measure, ratio
from .seasonal import CYCLES
from .totals import TotalScore
from .trial import Name, Trial

_NEGLIGIBLE = 0.0005  # a skill that rounds to 0.0%
_MODEST = 0.1  # if the interval allows more skill than this, the history has not ruled it out
_WANDERING = 0.05  # a positive series with no season and less skill than this is taken for a price

Verdict = Literal["better", "worse", "noise", "constant", "too_few"]

Table = list[list[str]]  # the first row is the heading

LAST_VALUE = "the last value"
_SEASONS = {
    "day": "the same time yesterday",
    "week": "the same time last week",
    "year": "the same time last year",
    "period": "the value {:,} steps earlier",
}


def figure(number: float) -> str:
    if not math.isfinite(number):
        return "-"
    return f"{number:,.0f}" if 1e3 <= abs(number) < 1e9 else f"{number:.4g}"


def percent(share: float, sign: str = "") -> str:
    if not math.isfinite(share):
        return "-"
    if abs(share) >= 100:
        return f"{100 * share:{sign}.1e}%"
    return f"{share:{sign}z.{2 if 0 < abs(share) < 0.001 else 1}%}"


def interval(ends: Interval | None) -> str:
    return " to ".join(percent(end, "+") for end in ends or [math.nan])


class Contest(NamedTuple):
    """A score against the better of its baselines."""

    seasonal: bool
    baseline_mae: float
    skill: float
    interval: Interval | None


def contest(score: Score) -> Contest:
    if score.seasonal_mae < score.naive_mae:
        return Contest(True, score.seasonal_mae, score.seasonal_skill, score.seasonal_skill_interval)
    return Contest(False, score.naive_mae, score.skill, score.skill_interval)


class Result(Struct):
    """How one model did on one channel."""

    model: str
    alone: bool  # without the inputs and joined keys that were asked for
    verdict: Verdict
    overall: Score
    steps: list[Score]
    weights: dict[str, float]  # of the mix, at the end
    season: str | None  # the seasonal baseline, in words
    baseline: str  # that or the last value: the one with less error, on which the verdict rests
    breaches: list[Breaches]
    risk: Risk | None  # only a price has it
    foreseen: int | None  # how many forecasts were scored, if `--future` made them a sample
    totals: TotalScore | None  # with `--total`

    @property
    def label(self) -> str:
        return label(self.model, self.alone)


def label(model: str, alone: bool) -> str:
    return f"{model} without related" if alone else model


class ChannelResults(Struct):
    """How each model did on one channel."""

    key: str
    channel: str
    level: float
    clock: str
    conclusion: str
    models: list[Result]
    quantiles: tuple[float, ...]  # of the pinball loss

    @property
    def title(self) -> str:
        return f"{self.key} / {self.channel}"


def gather_channels(trials: Sequence[Trial], weighed: bool) -> list[ChannelResults]:
    found: dict[Name, list[Result]] = defaultdict(list)
    for trial in trials:
        weights = {
            (key, channel.name): channel.weights
            for key in dict.fromkeys(key for key, _ in trial.scorer.cards)
            if weighed and (series := trial.engine.keys.look(key, Remarks()))
            for channel in series.model.explain().channels
        }
        for name, card in trial.scorer.cards.items():
            overall, steps = measure(card)
            season, mix = _name_season(card), weights.get(name, {})
            baseline = season if season and contest(overall).seasonal else LAST_VALUE
            risks, sample = trial.scorer.risks[name], trial.scorer.foresights.get(name[0])
            result = Result(
                *(trial.model, trial.alone, judge(overall), overall, steps, mix, season, baseline),
                find_breaches(risks, sample.share if sample else 1),
                measure_risk(risks) if _is_price(overall, risks) else None,
                len(sample.seqs) if sample else None,
                totals.score() if (totals := trial.scorer.totals.get(name)) else None,
            )
            found[trial.name(*name)].append(result)
    first, channels = trials[0], []
    for key, channel in first.scorer.cards:
        series, results = first.engine.keys.look(key, Remarks()), found[key, channel]
        level, quantiles = first.plan.rule(key).settings.level, first.scorer.quantiles(key)
        clock = series.describe_clock() if series else "a single record"
        channels.append(ChannelResults(key, channel, level, clock, _conclude(results), results, quantiles))
    return channels


def _is_price(score: Score, risks: RiskCard) -> bool:
    wanders = abs(score.skill) < _WANDERING and not contest(score).seasonal
    return wanders and risks.positive and set(TAILS) <= set(risks.levels.tolist())


def _name_season(card: Scorecard) -> str | None:
    cycle = find_season(card)
    return None if cycle is None else _SEASONS[CYCLES[cycle]].format(card.period)


def judge(score: Score) -> Verdict:
    _, baseline_mae, skill, ends = contest(score)
    if score.count and baseline_mae == 0:
        return "constant"
    if ends is None:
        return "too_few"
    low, high = ends
    if low <= 0 <= high or abs(skill) < _NEGLIGIBLE or owed_to_spikes(score):
        return "noise"
    return "better" if low > 0 else "worse"


def owed_to_spikes(score: Score) -> bool:
    """The last value repeats a spike, so merely ignoring spikes beats it, and that is no forecasting."""
    if contest(score).seasonal:
        return False
    if not (score.skill_interval and score.skill_interval[0] > 0 and score.skill >= _NEGLIGIBLE):
        return False
    rest, (low, _) = score.skill_without_spikes, score.skill_interval_without_spikes or (0, 0)
    return not (rest >= score.skill / 2 or (low > 0 and rest >= _NEGLIGIBLE))


def _conclude(results: list[Result]) -> str:
    alone = {result.model: result.overall for result in results if result.alone and result.overall.count}
    asked, sentences = [result for result in results if not result.alone], []
    for result in asked:
        sentences.append(_sentence(result.model if len(asked) > 1 else "The forecast", result))
        if result.verdict in ("constant", "too_few"):
            break
        if result.risk and result.risk.verdict != "too_few":
            sentences.append(_risk_sentences(result, result.risk))
        if without := alone.get(result.model):
            helped, unhelped = (percent(_skill(each, result), "+") for each in (result.overall, without))
            sentences.append(f"Its skill is {helped} with the related series, and {unhelped} without.")
    return " ".join(sentences)


def _skill(score: Score, result: Result) -> float:
    """Against that result's baseline."""
    return score.skill if result.baseline == LAST_VALUE else score.seasonal_skill


def _sentence(subject: str, result: Result) -> str:
    score, baseline = result.overall, result.baseline
    seasonal, _, skill, ends = contest(score)
    if result.verdict == "constant":
        return (
            f"The value {'repeats exactly' if seasonal else 'never changes'}, so nothing can beat {baseline}."
        )
    if ends is None:
        return f"There are too few steps to tell whether the forecast beats {baseline}."
    sure = f"{CONFIDENCE:.0%} interval"
    low, high = ends
    if result.verdict == "better":
        by = f"{percent(skill)} lower ({sure} {percent(low)} to {percent(high)})"
        return f"{subject} beats {baseline}: its error is {by}."
    if result.verdict == "worse":
        by = f"{figure(1 - skill)} times as large ({sure} {figure(1 - high)} to {figure(1 - low)})"
        return f"{subject} is worse than {baseline}: its error is {by}."
    if owed_to_spikes(score):
        skills = f"{percent(skill, '+')} in all, and {percent(score.skill_without_spikes, '+')} elsewhere"
        return f"{subject} is no better than {baseline}, except that it ignores spikes (skill {skills})."
    figures = f"skill {percent(skill, '+')}, {sure} {interval(ends)}"
    if high > _MODEST:
        return f"{subject} cannot yet be told from {baseline}: the difference may be noise ({figures})."
    return f"{subject} is no better than {baseline}: the difference is noise ({figures})."


def _risk_sentences(result: Result, risk: Risk) -> str:
    first = risk.steps[0]
    ends = result.overall.skill_interval
    hopeless = result.verdict != "better" and ends is not None and ends[1] <= _MODEST
    gain = f"QLIKE {first.qlike - first.constant_qlike:+.3f}"
    if risk.verdict == "better":
        start = "The level cannot be forecast, but the risk can" if hopeless else "The risk can be forecast"
        found = f"{start}: one step ahead, its variance beats a constant one ({gain})"
    else:
        start = "The level cannot be forecast, and no" if hopeless else "No"
        found = f"{start} change in the risk was foreseen: its variance does not beat a constant one ({gain})"
    beside = {"better": "better than", "worse": "worse than"}.get(risk.ewma_verdict, "about as good as")
    losses = f"{ratio(first.pinball, first.ewma_pinball):.3f} of its pinball loss, QLIKE "
    losses += f"{first.qlike - first.ewma_qlike:+.3f}"
    rates = {each.quantile: percent(each.rate) for each in result.breaches if each.step == 1}
    return (
        f"{found}. Its tails are {beside} an EWMA's ({losses}); {rates[0.01]} of values fell below the 1% "
        f"quantile, and {rates[0.99]} rose above the 99%."
    )


def steps_table(result: Result) -> Table:
    heading = ["ahead", "count", "MAE", "RMSE", "pinball", "skill", f"{CONFIDENCE:.0%} interval"]
    heading += ["seasonal skill"] * bool(result.season)
    rows = [[*heading, "coverage", "width", "direction", "calls", "ties"]]
    for score in _shown(result):
        calls = score.direction
        rows.append(
            [
                *(str(score.step or "all"), f"{score.count:,}", figure(score.mae), figure(score.rmse)),
                *(figure(score.pinball), percent(score.skill, "+"), interval(score.skill_interval)),
                *[percent(score.seasonal_skill, "+")] * bool(result.season),
                *(percent(score.coverage), figure(score.width)),
                *(percent(calls.hit_rate), f"{calls.hits + calls.misses:,}", f"{calls.ties:,}"),
            ]
        )
    return rows


def breaches_table(result: Result) -> Table:
    """Each quantile, at the nearest step and at the farthest."""
    steps = dict.fromkeys([1, len(result.steps)])
    heading = ["quantile", "expected"]
    for step in steps:
        heading += [f"breaches at {step}", "rate", "Kupiec p", "Christoffersen p"]
    rows: dict[float, list[str]] = {}
    for each in {(b.quantile, b.step): b for b in result.breaches if b.step in steps}.values():
        row = rows.setdefault(each.quantile, [f"{each.quantile:g}", percent(each.expected)])
        row += [f"{each.breaches:,}", percent(each.rate), *map(_p_value, (each.kupiec, each.christoffersen))]
    return [heading, *(rows[quantile] for quantile in sorted(rows))]


def _p_value(p: float) -> str:
    return "-" if math.isnan(p) else "<0.001" if p < 0.001 else f"{p:.3f}"


def risk_table(risk: Risk) -> Table:
    rows = [["risk ahead", "tail pinball", "EWMA's", "ratio", "QLIKE", "EWMA's", "constant's"]]
    for each in risk.steps:
        losses = each.pinball, each.ewma_pinball, ratio(each.pinball, each.ewma_pinball)
        rows.append(
            [str(each.step), *map(figure, (*losses, each.qlike, each.ewma_qlike, each.constant_qlike))]
        )
    return rows


def totals_table(score: TotalScore) -> Table:
    errors = score.rmse, score.naive_rmse, ratio(score.rmse, score.naive_rmse), score.bias
    return [
        ["totals", "RMSE", "last period's", "ratio", "bias", "coverage", "width"],
        [f"{score.count:,}", *map(figure, errors), percent(score.coverage), figure(score.width)],
    ]


def tables(result: Result) -> dict[str, Table]:
    """By their titles."""
    found = {"Each step ahead": steps_table(result)}
    if result.overall.count:
        found["Breaches of each quantile"] = breaches_table(result)
    if result.risk:
        found["Risk, on returns in percent"] = risk_table(result.risk)
    if result.totals:
        found["The next period's total"] = totals_table(result.totals)
    return found


def comparison_table(channel: ChannelResults) -> Table:
    """Each model's skill, side by side."""
    rows = [["skill ahead", *(result.label for result in channel.models)]]
    for scores in zip(*map(_shown, channel.models), strict=True):
        rows.append([str(scores[0].step or "all"), *(percent(score.skill, "+") for score in scores)])
    return rows


def caption(channel: ChannelResults) -> str:
    season = channel.models[0].season
    against = f"; seasonal skill is against {season}" if season else ""
    if foreseen := channel.models[0].foreseen:
        against += f"; scored on {foreseen:,} forecasts that knew the --future inputs"
    return f"{channel.clock}; intervals aim to cover {100 * channel.level:.6g}%{against}"


def _shown(result: Result) -> list[Score]:
    return [*(result.steps[step - 1] for step in thinned(len(result.steps))), result.overall]
