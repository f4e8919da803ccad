"""A backtest as a whole: every channel's results, and each model's score pooled over them."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean, median

from msgspec import Struct

from ..errors import counted
from .alerts import AlertResults
from .results import ChannelResults, Result, contest, figure, gather_channels, interval, label, percent
from .scorecard import CONFIDENCE, ratio
from .tables import Table
from .trace import Trace
from .trial import Name, Trial

FORMAT = 2
LISTED = 24  # channels; of more, the text gives only the pooled score
_MANY_KEYS, _WORST = 4, 10
_WIDEST_RATIO = 100  # of a channel's error to its baseline's, either way; an exact forecast would be all


class Pooled(Struct):
    """How one model did over all channels. Each counts alike, whatever its units and its length."""

    model: str
    alone: bool
    channels: int
    verdicts: dict[str, int]
    skill: float  # 1 - the geometric mean of MAE over that of the last value
    baseline_skill: float  # the same against each channel's better baseline
    median_skill: float  # against that baseline
    coverage: float
    breach_rates: dict[float, float]  # by quantile, over all steps ahead
    worst: list[tuple[str, str]]  # keys and channels, by skill against the baseline
    related: tuple[str, ...]  # as in `Result`, over all channels


class Backtest(Struct):
    """All that a backtest found."""

    format: int
    confidence: float
    channels: list[ChannelResults]
    pooled: list[Pooled]
    alerts: list[AlertResults]


def gather(trials: Sequence[Trial], weighed: bool = True) -> Backtest:
    """Unless `weighed`, the mixes' weights are left out: they take milliseconds for each key."""
    channels = gather_channels(trials, weighed)
    by_model: dict[tuple[str, bool], list[tuple[ChannelResults, Result]]] = defaultdict(list)
    for channel in channels:
        for result in channel.models:
            by_model[result.model, result.alone].append((channel, result))
    pooled = [_pool(*model, own) for model, own in by_model.items()]
    return Backtest(FORMAT, CONFIDENCE, channels, pooled, trials[0].alert_scorer.results())


def traces_of(found: Backtest, trials: Sequence[Trial]) -> dict[Name, Trace]:
    """Of the channels that were traced, each under its best model, and with its alerts."""
    by_model, traces = {trial.model: trial.scorer.traces for trial in trials if not trial.alone}, {}
    for channel in found.channels:
        if trace := by_model[channel.leader.model].get(name := (channel.key, channel.channel)):
            trace.alerts = trials[0].alert_scorer.marks(*name)
            traces[name] = trace
    return traces


def _pool(model: str, alone: bool, scored: list[tuple[ChannelResults, Result]]) -> Pooled:
    results = [result for _, result in scored]
    skills = {(channel.key, channel.channel): contest(result.overall).skill for channel, result in scored}
    skills = {name: skill for name, skill in skills.items() if not math.isnan(skill)}
    rates = defaultdict(list)
    for result in results:
        for each in result.breaches:
            rates[each.quantile].append(each.rate)
    return Pooled(
        model,
        alone,
        len(results),
        dict(Counter(result.verdict for result in results).most_common()),
        _pooled_skill([result.overall.skill for result in results]),
        _pooled_skill([*skills.values()]),
        median(skills.values()) if skills else math.nan,
        _mean([result.overall.coverage for result in results]),
        {quantile: _mean(rates[quantile]) for quantile in sorted(rates)},
        sorted(skills, key=skills.__getitem__)[:_WORST],
        tuple(dict.fromkeys(name for result in results for name in result.related)),
    )


def _mean(numbers: list[float]) -> float:
    known = [number for number in numbers if not math.isnan(number)]
    return ratio(math.fsum(known), len(known))


def _pooled_skill(skills: list[float]) -> float:
    ratios = [min(max(1 - skill, 1 / _WIDEST_RATIO), _WIDEST_RATIO) for skill in skills if skill == skill]
    return 1 - math.exp(fmean(map(math.log, ratios))) if ratios else math.nan


def pooled_tables(found: Backtest) -> dict[str, Table]:
    """By their titles. The worst channels are those of the first model."""
    scores = [["model", "channels", "skill", "against better baseline", "median", "coverage"]]
    scores[0] += ["below 1%", "above 99%", "better", "no better", "worse", "cannot tell"]
    for own in found.pooled:
        better, noise, worse = (own.verdicts.get(verdict, 0) for verdict in ("better", "noise", "worse"))
        shares = own.coverage, *(own.breach_rates.get(tail, math.nan) for tail in (0.01, 0.99))
        scores.append(
            [
                *(label(own.model, own.alone, own.related), f"{own.channels:,}"),
                *(percent(skill, "+") for skill in (own.skill, own.baseline_skill, own.median_skill)),
                *map(percent, shares),
                *(f"{count:,}" for count in (better, noise, worse, own.channels - better - noise - worse)),
            ]
        )
    channels = {(channel.key, channel.channel): channel for channel in found.channels}
    worst = [["series", "count", "MAE", "skill", f"{CONFIDENCE:.0%} interval", "against", "coverage"]]
    for channel in map(channels.__getitem__, found.pooled[0].worst):
        result = channel.models[0]
        score, against = result.overall, contest(result.overall)
        worst.append(
            [
                *(channel.title, f"{score.count:,}", figure(score.mae), percent(against.skill, "+")),
                *(interval(against.interval), result.baseline, percent(score.coverage)),
            ]
        )
    keys = len({channel.key for channel in found.channels})
    pool = counted(keys, "key") if keys > 1 else counted(len(found.channels), "channel")
    return {f"Pooled over {pool}": scores} | ({"The worst": worst} if len(worst) > 1 else {})


def is_many(found: Backtest) -> bool:
    """Whether there are enough series for the pooled score to be shown."""
    return len(found.channels) > LISTED or len({channel.key for channel in found.channels}) >= _MANY_KEYS
