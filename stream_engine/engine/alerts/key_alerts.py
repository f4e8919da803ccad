"""One key's alerts: each turns its detector's verdicts into events."""

import math
from collections.abc import Sequence

import numpy as np

from ..batch import in_seconds
from ..plan import Rule
from ..records import Records
from .anomaly import AnomalyDetector
from .detector import Detector
from .events import Event, Standing, as_time
from .limit import LimitDetector
from .rules import Alert, Anomaly, Limit


class KeyAlerts:
    def __init__(self, key: str, alerts: Sequence[Alert], rule: Rule) -> None:
        self._detectors: dict[str, Detector] = {}
        for alert in alerts:
            if isinstance(alert.condition, Limit):
                self._detectors[alert.name] = LimitDetector(alert.condition, rule, None)
            elif isinstance(alert.condition, Anomaly):
                self._detectors[alert.name] = AnomalyDetector(alert.condition, rule, None)
        self._standings = {alert.name: Standing(alert.name) for alert in alerts}

    @property
    def standings(self) -> tuple[Standing, ...]:
        return tuple(self._standings.values())

    def judge(self, records: Records) -> tuple[Event, ...]:
        events, dated = [], records.times.dtype.kind == "M"
        for name, detector in self._detectors.items():
            for verdict in detector.judge(records):
                was, row = self._standings[name].firing, verdict.row
                firing = was if verdict.holds is None else verdict.holds
                self._standings[name] = Standing(name, firing, *verdict[2:])
                if firing != was:
                    now = float(in_seconds(records.times[row : row + 1])[0])
                    column = records.channels.index(verdict.channel or records.channels[0])
                    observed = float(records.observed[row, column])
                    words = detector.describe(verdict, observed, now) if firing else f"{name} is over"
                    events.append(
                        Event(
                            name,
                            "firing" if firing else "resolved",
                            records.key,
                            verdict.channel,
                            records.first_seq + row,
                            as_time(now, dated=dated),
                            None if math.isnan(observed) else observed,
                            None if np.isnan(verdict.probability) else verdict.probability,
                            as_time(verdict.expected, dated=dated),
                            as_time(verdict.earliest, dated=dated),
                            as_time(verdict.latest, dated=dated),
                            f"{records.key}: {words}",
                        )
                    )
        return tuple(sorted(events, key=lambda event: event.seq))
