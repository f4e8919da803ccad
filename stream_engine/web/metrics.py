"""A run's health, and its figures for Prometheus.

No label here holds a key or a channel, so the number of series is bounded.
"""

import math
import statistics
import time
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

from prometheus_client import Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from ..engine.ports import Port, Source
from ..runtime.stats import RunStats
from .history import History

BLOCKED_AFTER = 10.0  # seconds in one write
LAGGING_AFTER = 30.0  # seconds that the oldest tick has waited

PREFIX = "stream_engine_"
_BOUNDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0, math.inf)


def role(port: Port) -> str:
    return "source" if isinstance(port, Source) else "sink"


def lag(stats: RunStats, now: float) -> float:
    return 0.0 if stats.waiting_since is None else now - stats.waiting_since


def problems(stats: RunStats, ports: Sequence[Port], now: float) -> list[str]:
    """One line for each; a healthy run has none. `now` is by `time.monotonic`."""
    if not stats.started:
        return ["the sources and sinks are still being opened"]
    found = [f"{role(port)} {port.label} is down" for port in ports if not port.connected]
    for label, since in list(stats.writing_since.items()):
        if now - since > BLOCKED_AFTER:
            found.append(f"sink {label} has been blocked for {now - since:.0f} s")
    if (seconds := lag(stats, now)) > LAGGING_AFTER:
        found.append(f"the lag is {seconds:.0f} s, with {stats.waiting:,} ticks waiting")
    if stats.state_error:
        found.append(f"the state cannot be written: {stats.state_error}")
    return found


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
        return HistogramMetricFamily(PREFIX + "latency_seconds", help, buckets, self._sum)


class Scrape:
    """The metrics at one moment."""

    def __init__(
        self,
        stats: RunStats,
        ports: Sequence[Port],
        latency: Latency,
        histories: Sequence[History],
        refits: int,
        gauges: Sequence[Metric],
    ) -> None:
        self._metrics = [*_of_run(stats, ports, refits), latency.metric(), *_of_keys(histories), *gauges]

    def collect(self) -> Iterable[Metric]:
        return [*self._metrics, *ProcessCollector(registry=None).collect()]

    def text(self) -> bytes:
        return generate_latest(self)


def _of_run(stats: RunStats, ports: Sequence[Port], refits: int) -> Iterator[Metric]:
    now = time.monotonic()
    for name, help, count in (
        ("ticks", "Ticks processed.", stats.ticks),
        ("records", "Forecast records made.", stats.records),
        ("refits", "Refits of the RRC.", refits),
        ("drifts", "Changes of regime, with --drift.", stats.drifts),
    ):
        yield CounterMetricFamily(PREFIX + name, help, count)
    rejects = CounterMetricFamily(PREFIX + "rejects", "Bad, late or lost input.", labels=["reason"])
    for reason, count in list(stats.faults.items()):
        rejects.add_metric([reason], count)
    yield rejects

    for name, help, value in (
        ("healthy", "1 if /healthz finds no problem.", not problems(stats, ports, now)),
        ("lag_seconds", "How long the oldest unprocessed tick has waited.", lag(stats, now)),
        ("waiting_ticks", "Ticks taken in and not yet processed.", stats.waiting),
    ):
        yield GaugeMetricFamily(PREFIX + name, help, value)
    links = GaugeMetricFamily(PREFIX + "connected", "1 while the link is up.", labels=["role", "name"])
    # Two ports may share a label; then the one that is down has the last word.
    by_link = sorted(ports, key=lambda port: not port.connected)
    for labels, up in {
        (role(port), port.label): stats.started and port.connected for port in by_link
    }.items():
        links.add_metric(labels, up)
    yield links


def _of_keys(histories: Sequence[History]) -> Iterator[Metric]:
    yield GaugeMetricFamily(PREFIX + "keys", "Keys on the live page.", len(histories))
    for name, help in (
        ("skill", "1 - recent error / recent error of the last value, over all channels."),
        ("coverage", "Recent share of values inside the interval one step ahead, over all channels."),
    ):
        gauge = GaugeMetricFamily(PREFIX + name, help, labels=["stat"])
        if values := [
            value for history in histories for value in getattr(history, name) if math.isfinite(value)
        ]:
            for stat in (min, statistics.median, max):
                gauge.add_metric([stat.__name__], stat(values))
        yield gauge
