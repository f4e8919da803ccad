"""The contracts that sources, stages and sinks keep, and the reading of their addresses."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol, Self
from urllib.parse import unquote

from msgspec import Struct
from msgspec.structs import replace

if TYPE_CHECKING:
    from .alerts.events import Event
    from .alerts.rules import Alert
    from .batch import Batch, Remarks
    from .derived import Columns, Selection
    from .records import Records

Format = Literal["nested", "flat", "long", "influx"]
Digits = int | Literal["auto", "all"]  # significant ones; or as many as the interval warrants

Consult = Callable[[Callable[[], Any]], Awaitable[Any]]


class Reading(Struct, frozen=True):
    """What the user said about a source's columns or fields; the rest is for the source to find."""

    keys: tuple[str, ...] = ()  # the columns whose values, joined with "/", name a series
    time: str | None = None
    values: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    # Derived columns are made of some of those. With no `values`, they may need these too, which are given as
    # inputs unless they are channels.
    operands: tuple[str, ...] = ()
    columns: "Columns | None" = None  # while a name in those may be either a column or an expression
    future: tuple[str, ...] = ()  # of the whole run; a row with nothing to forecast may be their future
    ignored: tuple[str, ...] = ()
    time_format: str | None = None
    day: int | None = None  # the date in a file's name, in local nanoseconds since 1970
    decimal: str | None = None
    encoding: str = "utf-8"
    timezone: str | None = None
    session_zone: str | None = None  # for times that name no zone, if neither `timezone` nor their file does
    name: str | None = None  # the key of a file that has no key column
    subscribe: tuple[str, ...] = ()
    items: str | None = None
    speed: float | None = None
    needs_times: bool = False  # bars are made, so a tick with no time is of no use
    merges: bool = True  # only a batch's ticks matter, and not when it came
    joined: bool = False  # keys are joined or paced, so all keys' ticks must come in the order of their times
    beside: "tuple[tuple[tuple[str, ...], Reading], ...]" = ()  # files with other options, to merge by time
    batch_values: int = 32_768  # a batch holds about this many numbers at most

    def settled(self, has: Callable[[str], object]) -> "Reading":
        """For a source that knows its columns: `a=b` is a column if it `has` one, and else an expression."""
        if self.columns is None:
            return self
        values, inputs, operands = self.columns.to_read(has)
        inputs = tuple(name for name in inputs if name in self.inputs or name not in self.future)
        return replace(self, values=values, inputs=inputs, operands=operands, columns=None)

    @property
    def input_option(self) -> str:
        """For messages about `inputs`."""
        return "--future or --input" if self.future else "--input"


class Writing(Struct, frozen=True):
    """How records are to be written."""

    horizon: int  # the longest of any key
    format: Format = "nested"
    live: bool = False  # what an earlier run wrote will not be made again, so it must be kept
    extras: tuple[str, ...] = ()  # the `extra_names` of all keys
    chosen: bool = (
        False  # the horizon's steps follow from a step that we chose; a stored key may keep another
    )
    events: bool = False  # it is named by `--alert-to` alone, so it gets events and no records
    digits: Digits = "all"  # of numbers in text
    feeds: tuple[str, ...] = ()  # the labels of the run's sources that are not files


def extra_names(quantiles: Iterable[float], moments: bool, totals: bool = False) -> tuple[str, ...]:
    """The forecasts that records have only when asked, as columns name them: q0.01, …, mean, std, total."""
    return (*(f"q{p}" for p in quantiles), *("mean", "std") * moments, *("total",) * totals)


class Port:
    """What sources and sinks share. A constructor only checks its address; `async with` opens it."""

    file: Path | int | None = None  # its path or descriptor, so that no output overwrites an input
    files: Sequence[Path] = ()  # instead, if it has several
    stopping = False
    connected = True  # false while a lost link is being made again
    label = ""  # names it in logs, metrics and stored state, so it holds no secret

    def check_beside(self, other: "Port") -> None:
        """Raise a `UsageError` if this port and a later one cannot be in one run. Sources come first."""

    async def open(self) -> None:
        """Connect, or raise a `StreamEngineError` that names the cause and the remedy."""

    async def close(self) -> None:
        """Flush and release. Also called after an `open` that failed part of the way."""

    def stop(self) -> None:
        """The run is ending: finish what is in hand, and stop waiting for anything else."""
        self.stopping = True

    async def __aenter__(self) -> Self:
        try:
            await self.open()
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class Source(Port, ABC):
    """Gives batches of ticks. Only `batches` must be written."""

    live = False  # its ticks cannot be read again, and it never ends by itself
    can_wait = True  # it loses nothing while it is not read; otherwise it is read into the journal
    lead = 0  # bytes of journal by which it runs ahead before it waits, if its sender's queue is short
    holding = False  # it has received ticks that it has not yet yielded, so its silence closes no bar
    unacknowledged = 0  # messages whose sender may send no more until they are acknowledged
    window: int | None = None  # how many of those it may stop at, if that is known
    stored_keys: frozenset[str] = frozenset()  # those in the state, which are set before `resume`
    default_key: str | None = None  # that of the ticks that name none, if it is the same for all
    captions: Mapping[str, str] = {}  # by key, what the live page says that it is
    recorded = False  # its batches already say their `source`, `now` and `end`
    spacing: int | None = None  # if so, the nanoseconds between ticks for which their run chose its step
    selections: "tuple[Selection, ...]" = ()  # and its sources' derived columns

    @property
    def real_time(self) -> bool:
        """Whether its ticks come as they happen, so that silence means that nothing has changed."""
        return self.live

    @property
    def listens(self) -> bool:
        """Whether it waits for a sender, so that a key can fall silent by the wall clock."""
        return self.live or self.real_time

    def resume(self, identity: str, cursor: Any) -> None:
        """Called before `open` if state is kept.

        `identity` is the same on every run with that state, and differs between states. `cursor` sums up
        those of this source's journalled batches, through MessagePack: dicts are merged, so each need hold
        only what has changed, with None for what is gone. Of anything else the last counts.
        At first it is None.
        """

    async def acknowledge(self, batch: "Batch") -> None:
        """This batch, and every one before it, is safe: in the journal or, with no state, taken in.

        It may be called after `batches` has ended, and is never called after `close`.
        """

    @abstractmethod
    def batches(self) -> AsyncGenerator["Batch"]:
        """Yield what has arrived, without waiting for more. After `stop`, yield what is held and end."""


class Stage(Protocol):
    """Sits between one key's forecaster and the sinks. It is stored with the key.

    So that a replay gives the same, it reads no clock, shares nothing with other keys, and gives the same
    results wherever the key's records are cut into `Records`.
    """

    def process(self, records: "Records") -> "Records":
        """What the sinks get in their place. It has each of the key's records once, in order."""

    def to_bytes(self) -> bytes:
        """All that it needs to carry on."""


class Sink(Port, ABC):
    """Takes records. Only `write` must be written."""

    watcher = False  # it only observes: it keeps no run going, and no checkpoint waits for it
    recalls = False  # it shows the present, so a run with state first writes it each stored key's last record
    remarks: "Remarks | None" = None  # left by a write, for the run to log and count
    alerts: Sequence["Alert"] = ()  # all of the run's, which are set before `open`
    # Also set before `open`: it runs a call that only reads the engine, at a moment when that is safe.
    consult: Consult
    follows_alerts = False  # it is notified of every alert's events, though `--alert-to` does not name it

    async def start(self) -> None:
        """Every port of the run is open. Until now, a sink must have changed nothing that it writes to."""

    @abstractmethod
    async def write(self, batch: Sequence["Records"]) -> None:
        """Return once the records are delivered. Raise `BrokenPipeError` if they are no longer wanted."""

    @property
    def takes_events(self) -> bool:
        return type(self).notify is not Sink.notify

    async def notify(self, events: Sequence["Event"]) -> None:
        """Like `write`, for alerts' events. They come after their records, and never during a write."""
        raise NotImplementedError

    async def sync(self) -> None:
        """Make what has been written survive a power cut. Called, between writes, if state is kept."""


def scheme_of(address: str) -> str:
    url = re.match(r"([a-z][a-z0-9+.-]*)://", address, re.IGNORECASE)
    return url[1].lower() if url else "stdio" if address == "-" else "file"


def path_of(address: str) -> Path:
    """No shell expands the ~ of a path in a TOML file."""
    # `Path.expanduser` raises for ~name, if there is no such user.
    return Path(os.path.expanduser(address.removeprefix("file://")))  # noqa: PTH111


def query_options(query: str) -> dict[str, str]:
    """Unlike urllib's parser, it leaves the + in a password alone."""
    pairs = (pair.partition("=") for pair in query.split("&") if pair)
    return {name: unquote(value) for name, _, value in pairs}
