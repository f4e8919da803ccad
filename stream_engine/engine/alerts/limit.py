"""The detector of a limit rule."""

import numpy as np

from ..plan import Rule, spellings
from ..records import Records
from .detector import Verdict, number_text
from .rules import Limit


class LimitDetector:
    """Finds that a channel has crossed the level."""

    def __init__(self, limit: Limit, rule: Rule, saved: bytes | None) -> None:
        self._limit = limit

    def judge(self, records: Records) -> list[Verdict]:
        limit, verdicts = self._limit, []
        columns = [n for n, name in enumerate(records.channels) if limit.channel in spellings(name)]
        sign, clear = 1 if limit.above else -1, limit.level if limit.clear is None else limit.clear
        for row, values in enumerate(sign * records.observed[:, columns]):
            if not np.isnan(values).all():
                worst = int(np.nanargmax(values))
                past = values[worst] - sign * limit.level
                crossed = bool(past >= 0 if limit.inclusive else past > 0)
                holds = crossed or (False if values[worst] <= sign * clear else None)
                verdicts.append(Verdict(row, holds, records.channels[columns[worst]], float(crossed)))
        return verdicts

    def describe(self, verdict: Verdict, observed: float, now: float) -> str:
        side = "above" if self._limit.above else "below"
        return (
            f"{verdict.channel} is {number_text(observed)}, which is {side} {number_text(self._limit.level)}"
        )

    def to_bytes(self) -> bytes:
        return b""
