"""Which sinks an alert's events go to, and the two with no address: the log, and a program's function."""

import inspect
import logging
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from functools import partial

from ..engine.alerts.events import Event
from ..engine.alerts.rules import for_key
from ..engine.options import RoutedAlertOptions
from ..engine.plan import Plan
from ..engine.ports import Sink, Writing
from ..engine.records import Records
from ..errors import UsageError
from .assembly import sink_for

log = logging.getLogger(__name__)

Route = Callable[[Event], bool]  # whether an event is for a sink


def routes_for(plan: Plan, default: Sequence[str]) -> dict[str | None, Route]:
    """By the address of each sink that takes events. None stands for the log."""
    usual: Sequence[str | None] = default or [None]
    addresses = [
        (own.to if isinstance(own, RoutedAlertOptions) else ()) or usual for _, own in plan.options.all_alerts
    ]

    def takes(address: str | None, event: Event) -> bool:
        alert = next((one for one in for_key(plan.alerts, event.key) if one.name == event.alert), None)
        if alert is None:  # of a rule that has been removed
            return address in usual
        return any(
            address in own and other.same_rule(alert) and fnmatchcase(event.key, other.match)
            for other, own in zip(plan.alerts, addresses, strict=True)
        )

    return {address: partial(takes, address) for own in (*addresses, usual) for address in own}


def event_sink_for(address: str, writing: Writing) -> Sink:
    if not (sink := sink_for(address, writing)).takes_events:
        raise UsageError(
            f"{sink.label!r} cannot take alerts; send them to a .jsonl or .csv file, a broker or -."
        )
    return sink


class LogSink(Sink):
    """Where events go by default."""

    label = "the log"

    async def write(self, batch: Sequence[Records]) -> None:
        """It is given no records."""

    async def notify(self, events: Sequence[Event]) -> None:
        for event in events:
            log_event(event)


def log_event(event: Event) -> None:
    level = logging.WARNING if event.status == "firing" else logging.INFO
    when = "" if event.time is None else f" at {event.time}"
    log.log(level, "Alert %r is %s%s. %s.", event.alert, event.status, when, event.message)


class FunctionSink(LogSink):
    """Calls a program's function, plain or async, with each event."""

    label = "on_alert"

    def __init__(self, function: Callable[[Event], object]) -> None:
        if not callable(function):
            raise UsageError(f"on_alert takes a function of one event, not {type(function).__name__}.")
        self._function = function

    async def notify(self, events: Sequence[Event]) -> None:
        for event in events:
            if inspect.isawaitable(result := self._function(event)):
                await result
