"""The contract of a detector, which judges one key's records by one rule."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from ..durations import DAY, HOUR, MINUTE, SECOND
from ..plan import spellings
from ..records import Records
from .rules import Limit


class Verdict(NamedTuple):
    """What a detector finds at one record. It stands for later records too, until the next verdict."""

    row: int  # of the `Records`
    # True if the condition holds, and False if it is clearly over. None is for the margin between them, or
    # for not knowing: an alert then neither starts nor ends, which is what keeps it from flapping.
    holds: bool | None
    channel: str | None = None
    probability: float = math.nan
    # When the limit will be crossed, as `batch.in_seconds` gives the records' times. NaN if unknown.
    expected: float = math.nan
    earliest: float = math.nan
    latest: float = math.nan


class Detector(Protocol):
    """Made as `Detector(condition, rule, saved)`: its struct, the key's `plan.Rule`, and None or bytes.

    Like a `Stage`, it reads no clock, shares nothing with other keys, and finds the same wherever the key's
    records are cut into `Records`, and whenever it goes through `to_bytes`. A key's channels can change, and
    its times can be dates, plain numbers or missing. `saved` is what a detector of the same kind and, for a
    limit, the same channel, side and span gave. If the level is another, its next record needs a verdict.
    """

    def judge(self, records: Records) -> Sequence[Verdict]:
        """A verdict for each record at which it looked again, in order. The usual answer is none."""

    def describe(self, verdict: Verdict, observed: float, now: float) -> str:
        """Why the alert fires, as in "used is 81 and should pass 95 in about 14 days".

        `observed` is the verdict's channel at `now`, which is later than the verdict if the rule has a `for`.
        Either can be NaN.
        """

    def to_bytes(self) -> bytes:
        """All that it needs to carry on. Its latest verdict is kept for it."""


def columns_for(limit: Limit, key: str, channels: Sequence[str]) -> list[int]:
    """Those that it names. A topic of bare numbers, such as home/freezer/temperature, names its channel."""
    by_key = limit.channel in spellings(key.replace("/", "."))
    return [
        column
        for column, name in enumerate(channels)
        if limit.channel in spellings(name) or (by_key and name == "value")
    ]


def number_text(value: float) -> str:
    """For a message: four digits, or more for a large number."""
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"


def span_text(seconds: float) -> str:
    """For a message: "14 days", "90 minutes"."""
    units = (("day", DAY), ("hour", HOUR), ("minute", MINUTE))
    unit, length = next((one for one in units if seconds * SECOND >= 2 * one[1]), ("second", SECOND))
    count = f"{seconds:.1g}" if seconds < 1 else f"{seconds * SECOND / length:,.0f}"
    return f"{count} {unit}{'s' * (count != '1')}"
