"""How measures are spelt for people."""

import math

from .scores import Score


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


def interval(score: Score) -> str:
    return " to ".join(percent(end, "+") for end in score.skill_interval or [math.nan])
