"""Forecasts and alerts as Prometheus gauges. These alone name keys, so their number is capped.

Prometheus refuses samples from the future, so a forecast is a gauge with an `ahead` label.
"""

import math
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

import numpy as np
from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from ..adapters.formats.fields import extras
from ..adapters.formats.flat import targets
from ..adapters.formats.influx import PERIOD_NAMES, waits
from ..engine.alerts.rules import Limit, for_key
from ..engine.batch import in_seconds
from ..engine.durations import SECOND, parse_duration
from ..engine.options import GaugeOptions
from ..engine.plan import Plan
from ..engine.records import Records
from ..errors import UsageError
from ..models.settings import check_count
from .metrics import PREFIX

_BAND = ("value", "lower", "upper")
# Each gauge's labels after `key`, and its help.
_GAUGES = {
    "forecast": (("channel", "ahead", "stat"), "The latest forecast of a key that --gauge names."),
    "forecast_period": (("channel", "period", "stat"), "Its sum over the rest of this period, or the next."),
    "forecast_timestamp_seconds": ((), "The time of the record that the key's gauges are from."),
    "alert_firing": (("alert",), "1 while the alert fires."),
    "limit_probability": (("alert",), "The chance that the limit is crossed within the rule's time."),
    "limit_seconds": (
        ("alert", "stat"),
        "The time until the limit is crossed; +Inf if that is not in sight.",
    ),
}

Sample = tuple[str, tuple[str, ...], float]  # its gauge, its labels after `key`, and its value


class Gauges:
    """Makes the gauges that a run's options ask for."""

    def __init__(self, options: GaugeOptions, plan: Plan) -> None:
        check_count("--max-gauges", options.max_gauges, 0, 10**6)
        self._options, self._alerts = options, plan.alerts
        self._steps = {text: int(text) for text in options.gauge_ahead if text.isdecimal() and len(text) < 20}
        self._seconds = {
            text: parse_duration("--gauge-ahead", text) / SECOND
            for text in options.gauge_ahead
            if text not in self._steps
        }
        for step in self._steps.values():
            check_count("--gauge-ahead", step, 1, plan.horizon)
        reach = max(
            rule.bars.step * rule.settings.horizon / SECOND if rule.bars else math.inf for rule in plan.rules
        )
        if beyond := next((text for text, seconds in self._seconds.items() if seconds > reach), None):
            raise UsageError(f"--gauge-ahead {beyond} is past the forecast's end; lengthen --horizon.")
        if options.gauge_ahead and not options.gauge:
            raise UsageError("--gauge-ahead is for the keys that --gauge names; add --gauge '*' for all.")

    def metrics(self, latest: Iterable[Records]) -> list[Metric]:
        """Keys are taken in turn, each with all of its gauges, until one does not fit."""
        families = {
            name: GaugeMetricFamily(PREFIX + name, help, labels=["key", *labels])
            for name, (labels, help) in _GAUGES.items()
        }
        room, left_out = self._options.max_gauges, 0
        for records in latest:
            chosen = any(fnmatchcase(records.key, pattern) for pattern in self._options.gauge)
            if not (chosen or records.standings):
                continue
            samples = (
                [] if left_out else [one for one in self._samples(records, chosen) if not math.isnan(one[2])]
            )
            room -= len(samples)
            left_out += room < 0
            for name, labels, value in () if left_out else samples:
                families[name].add_metric([records.key, *labels], value)
        capped = GaugeMetricFamily(PREFIX + "keys_without_gauges", "Keys left out by --max-gauges.", left_out)
        return [*(family for family in families.values() if family.samples), capped]

    def _samples(self, records: Records, chosen: bool) -> Iterator[Sample]:
        now = float(in_seconds(records.times)[0])
        yield "forecast_timestamp_seconds", (), now
        limits = {
            alert.name for alert in for_key(self._alerts, records.key) if isinstance(alert.condition, Limit)
        }
        for standing in records.standings:
            yield "alert_firing", (standing.alert,), standing.firing
            if standing.alert in limits and not math.isnan(standing.probability):
                yield "limit_probability", (standing.alert,), standing.probability
                for name, seconds in waits(standing, now).items():
                    yield (
                        "limit_seconds",
                        (standing.alert, name),
                        math.inf if math.isnan(seconds) else seconds,
                    )
        if not chosen:
            return
        runs = {name: getattr(records.forecast, name) for name in _BAND} | extras(records.forecast)
        for ahead, step in self._chosen_steps(records, now).items():
            for name, run in runs.items():
                for channel, value in zip(records.channels, run[0, step - 1].tolist(), strict=True):
                    yield "forecast", (channel, ahead, name), value
        for name in _BAND if records.totals else ():
            for period, sums in zip(PERIOD_NAMES, getattr(records.totals, name)[0].tolist(), strict=True):
                for channel, value in zip(records.channels, sums, strict=True):
                    yield "forecast_period", (channel, period, name), value

    def _chosen_steps(self, records: Records, now: float) -> dict[str, int]:
        """By label. A duration gets the nearest step, if the key has one within half a step of it."""
        horizon = records.forecast.layout.horizon
        if not self._options.gauge_ahead:
            return {"1": 1, str(horizon): horizon}
        steps = {text: step for text, step in self._steps.items() if step <= horizon}
        ahead = in_seconds(targets(records, horizon, horizon)[:, 0]) - now
        for text, seconds in self._seconds.items():
            if (off := np.abs(ahead - seconds)).min() <= records.steps[0] / 2:
                steps[text] = int(off.argmin()) + 1
        return steps
