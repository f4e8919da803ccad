"""`--history` and `--rename`: the past of a run's sources, under the keys and channels that they give."""

import hashlib
import logging
import math
import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from stream_engine.engine.batch import NO_TIME, Batch, Remarks, Ticks, Times, cut
from stream_engine.engine.derived import as_operand
from stream_engine.engine.durations import SECOND
from stream_engine.engine.plan import Plan
from stream_engine.engine.ports import Reading
from stream_engine.errors import UsageError, counted, quoted
from stream_engine.numerics.arrays import Floats, Ints

from .. import names
from ..blocking import BlockingSource
from ..messages.payloads import number
from .exports import FIELDS, Column, read_export
from .paths import find_files, without_suffixes

log = logging.getLogger(__name__)

_UNNAMED = {"value", "state", "mean", "change", "delta", "sum"}  # such a column says nothing of what it holds
_WILDCARD = re.compile(r"(\*|\{\w+\})")
_TAGGED = re.compile(r",[^,=]+=")
_ENTITY = re.compile(r"\w+\.\w+")  # Home Assistant's name, which no other source gives
_TOGETHER = SECOND // 2  # values of one message, which were stored one by one, are no further apart
_FORM = "write it as 'sensor.hall_temperature -> zigbee2mqtt/hall[temperature]'"
_OWN_OPTIONS = ' For a history, give options in the TOML file: history = { address = "FILE", time = "COL" }.'
_MOST_LISTED = 20


class Rename:
    """`SERIES[COLUMN] -> KEY[CHANNEL] * FACTOR`, of which each part may be left out."""

    def __init__(self, text: str) -> None:
        self.text = text
        old, arrow, new = text.partition("->")
        new, star, factor = new.rpartition(" * ") if " * " in new else (new, "", "1")
        self.factor = number(factor) or math.nan
        if not (arrow and old.strip() and (new.strip() or star) and math.isfinite(self.factor)):
            raise UsageError(f"--rename {text!r} is not understood; {_FORM}.")
        patterns, self._new = _key_and_channel(old), _key_and_channel(new)
        self._marks = [mark for part in patterns for mark in _WILDCARD.findall(part) if mark != "*"]
        self._patterns = [re.compile(_expression(part or "*"), re.DOTALL) for part in patterns]
        if unknown := [mark for mark in _WILDCARD.findall(new) if mark not in self._marks]:
            raise UsageError(
                f"--rename {text!r} has {unknown[0]} after the arrow; "
                "name that part on both sides, as in 'sensor.{room} -> home/{room}'."
            )

    def apply(self, series: str, column: str) -> list[str] | None:
        """The key and the channel, each empty if it is not given. None if the rule is for others."""
        first, second = self._patterns[0].fullmatch(series), self._patterns[1].fullmatch(column)
        if not (first and second):
            return None
        parts = dict(zip(self._marks, first.groups() + second.groups(), strict=True))
        return [_WILDCARD.sub(lambda mark: parts[mark[0]], name) for name in self._new]


def _key_and_channel(text: str) -> tuple[str, str]:
    """The channel is in the last brackets, and may have brackets of its own."""
    found = re.fullmatch(r"(.*?)\[((?:[^][]|\[[^][]*\])*)\]", text := text.strip(), re.DOTALL)
    return (found[1].strip(), found[2].removeprefix(FIELDS)) if found else (text, "")


def _expression(pattern: str) -> str:
    """A named part stops at a comma, so that it can stand for one tag's value."""
    parts = _WILDCARD.split(pattern)
    parts[::2] = map(re.escape, parts[::2])
    parts[1::2] = (".*" if mark == "*" else "([^,]+)" for mark in parts[1::2])
    return "".join(parts)


class Export(NamedTuple):
    """Files of history, and the sources that carry them on."""

    address: str
    reading: Reading  # of the files
    renames: tuple[str, ...]
    feeds: tuple[Reading, ...]  # of those sources
    default_key: str | None  # of their ticks, and so of a file that has one series
    live: bool  # their ticks are of the present


class History(BlockingSource):
    """The ticks of all of a run's exports, in the order of their times, for the keys that the state lacks.

    Its cursor says which keys some exports gave, so that they are not read again while the state has those.
    """

    label = "history"

    def __init__(self, exports: Sequence[Export], plan: Plan) -> None:
        super().__init__(f"read {quoted((export.address for export in exports), 3)}")
        self._exports, self._joins = exports, plan.joins
        self._step = max((rule.bars.step for rule in plan.rules if rule.bars), default=0)
        self._renames = [[*map(Rename, export.renames)] for export in exports]
        self._learnt: dict[str, list[str]] = {}
        self._columns: dict[str, dict[str, list[Column]]] = defaultdict(lambda: defaultdict(list))
        self._inputs: dict[str, set[str]] = defaultdict(set)
        self._remarks = Remarks()
        self._paths: list[list[Path]] = []
        self._absent: UsageError | None = None
        try:
            self._paths = [find_files([export.address]) for export in exports]
        except UsageError as error:  # they may be deleted once they have been learnt
            self._absent = error
        self.files = [path for paths in self._paths for path in paths]
        named = [(export.address, export.renames, export.reading.keys) for export in exports]
        self._name = _digest([export.address for export in exports])
        self._version = _digest([named, [(s.st_size, s.st_mtime_ns) for s in map(Path.stat, self.files)]])

    def resume(self, identity: str, cursor: Any) -> None:
        self._learnt = cursor or {}

    def prepare(self, resources: ExitStack) -> None:
        """What is wrong with a file or a rule shows here, before any live tick is taken."""
        version, *keys = self._learnt.get(self._name, [None])
        if self._absent and version is None:
            raise UsageError(f"--history: {self._absent}")
        if self._absent or (version == self._version and self.stored_keys.issuperset(keys)):
            return
        for export, renames, paths in zip(self._exports, self._renames, self._paths, strict=True):
            log.info("Reading the history in %r.", export.address)
            name = export.default_key or without_suffixes(Path(paths[0].name))
            try:
                columns = [c for p in paths for c in read_export(p, name, export.reading, self._remarks)]
            except UsageError as error:
                raise UsageError(f"{error}{_OWN_OPTIONS * ('--' in str(error))}") from None
            self._assign(export, renames, columns)

    def _assign(self, export: Export, renames: list[Rename], columns: list[Column]) -> None:
        """Give each column its key and channel."""
        series: dict[str, list[str]] = defaultdict(list)
        for column in columns:
            series[column.series].append(column.name.removeprefix(FIELDS))
        lone = len(series) == 1 and _ENTITY.fullmatch(next(iter(series)))
        used, taken = set(), set()
        for column in columns:
            name = column.name.removeprefix(FIELDS)
            found = ((rule, new) for rule in renames if (new := rule.apply(column.series, name)))
            rule, (key, channel) = next(found, (None, ("", "")))
            if renames and not rule:
                continue
            key = key or (export.default_key if lone else None) or column.series
            # Telegraf's keys have tags. So have those of Prometheus, whose channel has no prefix.
            telegraf = name != column.name if key == column.series else bool(_TAGGED.search(key))
            unnamed = not channel and name in _UNNAMED and len(set(series[column.series])) == 1
            if role := _role(channel or name, export.feeds, unnamed=unnamed, telegraf=telegraf):
                values = column.values * rule.factor if rule else column.values
                self._columns[key][role[0]].append(column._replace(values=values))
                self._inputs[key].update(role[:1] if role[1] else ())
                used.add(rule)
                taken.add(column.series)
        spelt = {name: f"{name}[{', '.join(dict.fromkeys(own))}]" for name, own in series.items()}
        has = f"{export.address!r} has {quoted(spelt.values(), _MOST_LISTED) or 'no numbers'}"
        if idle := [rule.text for rule in renames if rule not in used]:
            if not used:
                raise UsageError(f"--rename {idle[0]!r} gives no channel of its source; {has}.")
            log.warning("--rename %s gives no channel of its source; %s.", quoted(idle), has)
        elif not taken:
            raise UsageError(f"The history has no channel of its source: {has}; see --rename.")
        elif left := [name for name in series if name not in taken]:
            log.info("Left out of the history: %s.", quoted(left))

    def read(self) -> Iterator[Batch]:
        if not self._columns:
            return
        columns, self._columns = self._columns, {}
        keys = {key: self._joins.get(key, key) for key in columns}
        mark = {self._name: [self._version, *sorted(set(keys.values()))]}
        before = {key for _, *given in self._learnt.values() for key in given}
        if late := sorted({*keys.values()} & self.stored_keys - before):
            log.warning(
                "The state has %s already, so the history is not learnt for that; "
                "to learn it, stop and use `stream-engine state reset`.",
                quoted(late),
            )
        new = [_ticks(k, columns.pop(k), self._inputs[k]) for k in keys if keys[k] not in self.stored_keys]
        for place, ticks in enumerate(new[:_MOST_LISTED]):
            self._remarks.note(f"history {place}", _description(ticks))
        yield Batch(remarks=self._remarks)
        yield from _in_order(new, min(export.reading.batch_values for export in self._exports))
        # Bars that no live tick can reach are closed now, or the first such tick would publish them.
        newest = max((_order(ticks.times[-1:])[0] for ticks in new), default=0)
        over = any(export.live for export in self._exports) and newest < time.time_ns() - self._step
        yield Batch(end=True, resumable=not over, cursor=mark)


def _digest(parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def _role(name: str, feeds: Iterable[Reading], *, unnamed: bool, telegraf: bool) -> tuple[str, bool] | None:
    """The column as its source spells it, and whether it is an input. None if the source leaves it out."""
    for feed in feeds:
        for spelling in (name, FIELDS + name, *["value"] * unnamed):
            if found := names.find(spelling, feed.values + feed.inputs):
                return found, found in feed.inputs
            if feed.values and (found := names.find(spelling, feed.operands)):
                return as_operand(found), True
    for feed in feeds:
        if unnamed and len(feed.values) == 1:
            return feed.values[0], False
        if not (feed.values or names.is_ignored(name, feed.ignored) or names.is_bookkeeping(name)):
            spelt = FIELDS * telegraf + ("value" if unnamed else name)
            return None if names.is_ignored(spelt, feed.ignored) else (spelt, False)
    return None


def _order(times: Times) -> Ints:
    """Integers that sort as dates do, and a plain clock's readings; the least is for no time."""
    return times.view(np.int64) if times.dtype.kind == "M" else np.rint(times * 1000).astype(np.int64)


def _spliced(parts: list[Column]) -> tuple[Times, Floats]:
    """Where two cover the same time, the one that starts later counts, as recent data are the finer."""
    parts = sorted(parts, key=lambda part: _order(part.times).min())
    times, values = parts[0].times, parts[0].values
    for part in parts[1:]:
        kept = ~((times >= part.times.min()) & (times <= part.times.max()))
        times, values = np.append(times[kept], part.times), np.append(values[kept], part.values)
    order = _order(times).argsort(kind="stable")
    return times[order], values[order]


def _ticks(key: str, columns: Mapping[str, list[Column]], inputs: set[str]) -> Ticks:
    """Values of different channels that came together make one tick."""
    if len({part.times.dtype for parts in columns.values() for part in parts}) > 1:
        raise UsageError(f"The history of {key!r} has both dates and a plain clock; leave one out.")
    channels, given = tuple(n for n in columns if n not in inputs), tuple(n for n in columns if n in inputs)
    times, values = zip(*(_spliced(columns[name]) for name in channels + given), strict=True)
    moments, first = np.unique(_order(stamps := np.concatenate(times)), return_index=True)
    dated = stamps.dtype.kind == "M" and moments[0] != NO_TIME
    gaps = [np.median(np.diff(own)) for own in (np.unique(_order(t)) for t in times) if len(own) > 1]
    reach = min([_TOGETHER, *(gap / 4 / len(times) for gap in gaps)]) if dated and len(times) > 1 else 0
    opens = np.append(True, np.diff(moments) > reach)
    groups = [opens.cumsum()[moments.searchsorted(_order(own))] - 1 for own in times]
    # A channel with several values in a group needs as many ticks.
    ranks = [np.arange(len(group)) - group.searchsorted(group) for group in groups]
    sizes = np.zeros(opens.sum(), np.intp)
    np.maximum.at(sizes, np.concatenate(groups), np.concatenate(ranks) + 1)
    table, starts = np.full((sizes.sum(), len(times)), np.nan), sizes.cumsum() - sizes
    for column, (group, rank, own) in enumerate(zip(groups, ranks, values, strict=True)):
        table[starts[group] + rank, column] = own
    stamps = stamps[first[opens]].repeat(sizes)
    return Ticks(key, np.arange(len(table)), stamps, table, channels, given, bool(moments[0] != NO_TIME))


def _description(ticks: Ticks) -> str:
    span = ""
    if ticks.own_times and ticks.times.dtype.kind == "M":
        span = " from {} to {}".format(*np.datetime_as_string(ticks.times[[0, -1]], "m", "UTC"))
    columns = quoted(ticks.channels + ticks.inputs)
    return f"Key {ticks.key!r} learns its history of {columns}: {counted(len(ticks.times), 'tick')}{span}."


def _in_order(keys: list[Ticks], batch_values: int) -> Iterator[Batch]:
    """By time over all keys, as a join and a key that lends its future need."""
    if not keys:
        return
    order = np.concatenate([_order(ticks.times) for ticks in keys]).argsort(kind="stable")
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    owners = np.repeat(np.arange(len(keys)), lengths := [len(ticks.times) for ticks in keys])[order]
    for ticks, own in zip(keys, np.split(places, np.cumsum(lengths)[:-1]), strict=True):
        ticks.positions[:] = own
    size = max(batch_values // max(ticks.values.shape[1] for ticks in keys), 1)
    for start in range(0, len(order), size):
        present = (keys[owner] for owner in np.unique(owners[start : start + size]))
        parts = [cut(t, slice(*t.positions.searchsorted([start, start + size]))) for t in present]
        yield Batch(parts, progress=start / len(order), from_file=True)
