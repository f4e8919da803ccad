"""The detector of the rule `anomaly`."""

import numpy as np

from ..plan import Rule
from ..records import Records
from .detector import Verdict, number_text
from .rules import Anomaly

_SURPRISING = 4.0


class AnomalyDetector:
    """Finds ticks that were very rare under the forecast before them."""

    def __init__(self, anomaly: Anomaly, rule: Rule, saved: bytes | None) -> None:
        pass

    def judge(self, records: Records) -> list[Verdict]:
        return [
            Verdict(row, bool(surprises.max() > _SURPRISING), records.channels[surprises.argmax()])
            for row, surprises in enumerate(np.nan_to_num(records.forecast.surprise))
        ]

    def describe(self, verdict: Verdict, observed: float, now: float) -> str:
        return f"{verdict.channel} is {number_text(observed)}, which is far from its forecast"

    def to_bytes(self) -> bytes:
        return b""
