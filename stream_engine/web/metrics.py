"""A run's figures for Prometheus. No label holds a key or a channel, so the number of series is bounded."""

import math
import statistics
import time
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

from prometheus_client import Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from ..engine.flow.tally import Tally
from ..engine.ports import Port
from .health import lag, problems, role
from .trail import Trail

_PREFIX = "stream_engine_"
_BOUNDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0, math.inf)


class Latency:
    """A histogram that takes a whole batch in one call, which prometheus-client's does not."""

    def __init__(self) -> None:
        self._counts = [0] * len(_BOUNDS)
        self._sum = 0.0

    def observe(self, seconds: float, ticks: int) -> None:
        self._counts[bisect_left(_BOUNDS, seconds)] += ticks
        self._sum += seconds * ticks

    def metric(self) -> Metric:
        names = [*map(str, _BOUNDS[:-1]), "+Inf"]
        buckets = list(zip(names, accumulate(self._counts), strict=True))
        help = "From taking a tick in to delivering its forecast."
        return HistogramMetricFamily(_PREFIX + "latency_seconds", help, buckets, self._sum)


class Scrape:
    """The metrics at one moment."""

    def __init__(
        self, tally: Tally, ports: Sequence[Port], latency: Latency, trails: Sequence[Trail], refits: int
    ) -> None:
        self._metrics = [*_of_run(tally, ports, refits), latency.metric(), *_of_keys(trails)]

    def collect(self) -> Iterable[Metric]:
        return [*self._metrics, *ProcessCollector(registry=None).collect()]

    def text(self) -> bytes:
        return generate_latest(self)


def _of_run(tally: Tally, ports: Sequence[Port], refits: int) -> Iterator[Metric]:
    now = time.monotonic()
    for name, help, count in (
        ("ticks", "Ticks processed.", tally.ticks),
        ("records", "Forecast records made.", tally.records),
        ("refits", "Refits of the RRC.", refits),
        ("drifts", "Changes of regime, with --drift.", tally.drifts),
    ):
        yield CounterMetricFamily(_PREFIX + name, help, count)
    rejects = CounterMetricFamily(_PREFIX + "rejects", "Bad, late or lost input.", labels=["reason"])
    for reason, count in list(tally.faults.items()):
        rejects.add_metric([reason], count)
    yield rejects

    for name, help, value in (
        ("healthy", "1 if /healthz finds no problem.", not problems(tally, ports, now)),
        ("lag_seconds", "How long the oldest unprocessed tick has waited.", lag(tally, now)),
        ("waiting_ticks", "Ticks taken in and not yet processed.", tally.waiting),
    ):
        yield GaugeMetricFamily(_PREFIX + name, help, value)
    links = GaugeMetricFamily(_PREFIX + "connected", "1 while the link is up.", labels=["role", "name"])
    # Two ports may share a label; then the one that is down has the last word.
    by_link = sorted(ports, key=lambda port: not port.connected)
    for labels, up in {
        (role(port), port.label): tally.started and port.connected for port in by_link
    }.items():
        links.add_metric(labels, up)
    yield links


def _of_keys(trails: Sequence[Trail]) -> Iterator[Metric]:
    yield GaugeMetricFamily(_PREFIX + "keys", "Keys on the live page.", len(trails))
    for name, help in (
        ("skill", "1 - recent error / recent error of the last value, over all channels."),
        ("coverage", "Recent share of values inside the interval one step ahead, over all channels."),
    ):
        gauge = GaugeMetricFamily(_PREFIX + name, help, labels=["stat"])
        if values := [value for trail in trails for value in getattr(trail, name) if math.isfinite(value)]:
            for stat in (min, statistics.median, max):
                gauge.add_metric([stat.__name__], stat(values))
        yield gauge
