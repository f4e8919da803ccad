"""Alert rules: their text, and what is made of it."""

import math
import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from msgspec import Struct
from msgspec.structs import replace

from ...errors import UsageError
from ..durations import parse_duration
from ..options import AlertOptions

LONGEST_RULE = 1000

_LIMIT = re.compile(r"(.*?)([<>]=?)\s*([^\s<>]+)(?:\s+(?:within|in)\s+(.+))?", re.IGNORECASE | re.DOTALL)
_SILENT = re.compile(r"silent(?:\s+(?:for\s+)?([^<>]+))?", re.IGNORECASE)
_FORMS = "write 'used > 95 within 14d', 'temperature < 0', anomaly, silent or 'silent 1h'"


class Limit(Struct, frozen=True, tag=True):
    """A channel will probably cross a level, or has."""

    channel: str  # casefolded, as one of `plan.spellings`; "" is any channel
    above: bool
    level: float
    within: int = 0  # nanoseconds; with 0, only a crossing that has happened counts
    probability: float = 0.5
    clear: float | None = None  # the level that it must keep on the safe side of, for the alert to end
    inclusive: bool = False  # the level itself counts as crossed


class Anomaly(Struct, frozen=True, tag=True):
    """The key behaves as it has not before."""


class Silent(Struct, frozen=True, tag=True):
    """No tick has come."""

    after: int | None = None  # nanoseconds; by default much longer than is usual for the key


class Alert(Struct, frozen=True):
    """One rule, for the keys that match a pattern."""

    name: str  # as events give it: the rule's text, unless it was given a name
    condition: Limit | Anomaly | Silent
    match: str = "*"
    hold: int = 0  # nanoseconds for which the condition must hold before it fires

    def same_rule(self, other: "Alert") -> bool:
        return replace(other, match=self.match) == self


def for_key(alerts: Sequence[Alert], key: str) -> list[Alert]:
    """Those that watch it. Of several with one name, the first that matches does."""
    found: dict[str, Alert] = {}
    for alert in alerts:
        if fnmatchcase(key, alert.match):
            found.setdefault(alert.name, alert)
    return list(found.values())


def parse_alerts(given: Iterable[tuple[str, AlertOptions]]) -> tuple[Alert, ...]:
    alerts = tuple(parse_alert(text, options) for text, options in given)
    first: dict[tuple[str, str], Alert] = {}
    for alert in alerts:
        if first.setdefault((alert.name, alert.match), alert) != alert:
            raise UsageError(
                f"Two different alerts are called {alert.name!r}; in [[alerts]], give each its own name."
            )
    return alerts


def parse_alert(text: str, options: AlertOptions) -> Alert:
    if len(text) > LONGEST_RULE:
        raise UsageError(f"An --alert is over {LONGEST_RULE:,} characters; {_FORMS}.")
    text = text.strip()
    condition: Limit | Anomaly | Silent
    if text.casefold() == "anomaly":
        condition = Anomaly()
    elif silent := _SILENT.fullmatch(text):
        condition = Silent(parse_duration(f"--alert {text!r}:", silent[1]) if silent[1] else None)
    else:
        condition = _limit(text, options)
    if not isinstance(condition, Limit) and (options.probability, options.clear) != (None, None):
        raise UsageError(f"Alert {text!r}: probability and clear are for limits; leave them out.")
    hold = (
        0 if options.hold in (None, "0", "0s") else parse_duration(f"Alert {text!r}: for", options.hold or "")
    )
    return Alert(options.name or text, condition, options.match, hold)


def _limit(text: str, options: AlertOptions) -> Limit:
    if not (found := _LIMIT.fullmatch(text)) or re.search("[<>]", found[1]):
        raise UsageError(f"--alert {text!r} is not a rule; {_FORMS}.")
    channel, sign, number, within = found.groups()
    try:
        level = float(number)
    except ValueError:
        level = math.nan
    if not math.isfinite(level):
        raise UsageError(
            f"--alert {text!r}: {number!r} is not a number; write it with no unit, as 95 or -0.5."
        )
    above, clear = sign[0] == ">", options.clear
    probability = 0.5 if options.probability is None else options.probability
    if not 0 < probability < 1:
        raise UsageError(f"Alert {text!r}: probability must be between 0 and 1, such as 0.8.")
    if clear is not None and not (math.isfinite(clear) and (clear <= level if above else clear >= level)):
        raise UsageError(f"Alert {text!r}: clear must be a number {'below' if above else 'above'} {level:g}.")
    span = parse_duration(f"--alert {text!r}: within", within) if within else 0
    return Limit(channel.strip().casefold(), above, level, span, probability, clear, inclusive=len(sign) > 1)
