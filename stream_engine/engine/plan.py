"""Checks the options for keys, and turns them into the rules that the engine follows."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from functools import partial
from importlib.metadata import entry_points
from typing import Any, Self, TypeVar

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from ..errors import UsageError
from ..models.settings import MAX_HORIZON, MAX_WINDOW, Bounds, Settings, check_choice, check_count
from .alerts.rules import Alert, Silent, parse_alerts
from .derived import Selection, is_calculation
from .durations import DAY, HOUR, MINUTE, MONTH, SECOND, duration_text, in_weeks, parse_duration
from .expressions import Formula
from .learner import Family, own_family
from .limits import MIB, Capacity, default_memory
from .options import ColumnOptions, EngineOptions, KeyOptions
from .ports import Stage, extra_names
from .timing.joins import joined_name
from .timing.sessions import Session

AGGREGATES = ("last", "mean", "sum", "tick-mean", "min", "max", "increase")
FILLS = ("hold", "missing", "zero")

_OWN_SETTINGS = ("lags", "degree", "units", "activation", "transform")
_AS_GIVEN = (*_OWN_SETTINGS, "level", "model", "window", "seed", "moments", "timezone")
_USUAL_STEPS, _MOST_CHOSEN_STEPS = 24, 1000
_ROUND_STEPS = [
    *(count * 10**power for power in range(3, 9) for count in (1, 2, 5)),
    *(count * unit for unit in (SECOND, MINUTE) for count in (1, 2, 5, 10, 15, 30)),
    *(count * HOUR for count in (1, 2, 3, 6, 12)),
    *(count * DAY for count in (1, 7, 28, 364)),
]
_STALE, _FEWEST_FILLED, _MOST_FILLED = 2 * HOUR, 10, 300
MAX_FILLED = 1_000_000

Item = TypeVar("Item")


class BarRule(Struct, frozen=True):
    """A fixed step."""

    step: int  # nanoseconds
    stale: int | None = None  # the silence after which bars are not filled; by default it follows habits
    aggregates: Mapping[str, str] = {}  # by casefolded channel; "" is for the rest
    fill: str | None = None
    span: int | None = None  # the horizon that the step was chosen for, if the user gave no step
    default: str = "last"  # the aggregate of channels that are given none
    session: Session | None = None  # only for a step of a day or less

    def steps(self, span: int) -> int:
        """How many make a horizon. In a session, a day is a trading day."""
        if self.session and span >= DAY:
            return -(-span * self.session.bars(self.step) // DAY)
        return -(-span // self.step)

    @property
    def filled(self) -> int:
        """Empty bars in a row that are filled, whatever a channel's habits."""
        if self.stale is None:
            return min(max(_STALE // self.step, _FEWEST_FILLED), _MOST_FILLED)
        return self.stale // self.step

    def aggregate(self, channel: str) -> str:
        return by_channel(self.aggregates, channel) or self.default


def spellings(channel: str) -> list[str]:
    """The names by which `COL=` can mean it, the fullest first: `volume` covers `BTC.volume` in a join."""
    parts = channel.casefold().split(".")
    return [".".join(parts[start:]) for start in range(len(parts) + 1)]


def by_channel(given: Mapping[str, Item], channel: str) -> Item | None:
    """What an option of the form `[COL=]X` says of it."""
    return next((given[name] for name in spellings(channel) if name in given), None)


class Rule(Struct, frozen=True):
    """How one key is timed and modelled."""

    settings: Settings = field(default_factory=Settings)
    clocked: bool = True  # `--every auto`; without it or `bars`, a tick is a step whatever its time
    bars: BarRule | None = None
    family: Family = own_family
    # In order, by the name under which each is stored. Each is made from its `to_bytes`, or from None.
    stages: Mapping[str, Callable[[bytes | None], Stage]] = {}
    floors: Mapping[str, float] = {}  # by casefolded channel; "" is for the rest
    ceilings: Mapping[str, float] = {}
    periods: tuple[int, ...] = ()  # the seasons that were given as durations, in nanoseconds
    codes: tuple[tuple[str, float], ...] = ()  # that stand for no value, each with its column or ""
    session: Session | None = None

    def bounds(self, channel: str) -> Bounds:
        return by_channel(self.floors, channel), by_channel(self.ceilings, channel)

    def settings_for(self, channels: Iterable[str], step: float | None) -> Settings:
        """`settings`, with what depends on a key's channels and on its step, in seconds."""
        settings, step = self.settings, self.bars.step / SECOND if self.bars else step
        if self.floors or self.ceilings:
            bounds = tuple(map(self.bounds, channels))
            settings = replace(settings, bounds=bounds[:1] if len(set(bounds)) == 1 else bounds)
        if self.periods and step and step > 0:
            lengths = (round(period / SECOND / step) for period in self.periods)
            settings = replace(
                settings, season=(*settings.season, *(n for n in lengths if 2 <= n <= MAX_WINDOW))
            )
        return settings

    def with_step(self, step: int, default: str) -> "Rule":
        """The rule with another choice of step for its horizon, if it left that choice to us."""
        if not (self.bars and self.bars.span):
            return self
        bars = replace(self.bars, step=step, default=default, session=self.session if step <= DAY else None)
        return replace(self, settings=replace(self.settings, horizon=bars.steps(self.bars.span)), bars=bars)


class Plan(Struct, frozen=True):
    """The rules of all keys, and the limits on them."""

    default: Rule = field(default_factory=Rule)
    patterns: tuple[tuple[str, Rule], ...] = ()
    joins: Mapping[str, str] = {}  # member: the key that it is part of
    capacity: Capacity = field(default_factory=Capacity)
    columns: frozenset[str] | None = None  # all that may be channels or inputs, if the user named them
    options: EngineOptions = field(default_factory=EngineOptions)  # with `spacing`, what it was made from
    spacing: int | None = None
    alerts: tuple[Alert, ...] = ()  # in the order of `options.all_alerts`
    selections: tuple[Selection, ...] = ()  # by source, if any has derived columns

    def selection(self, source: int) -> Selection:
        """A history comes after the sources, and may carry on any of them."""
        return self.selections[source] if source < len(self.selections) else Selection.union(self.selections)

    def members(self, key: str) -> tuple[str, ...]:
        return tuple(member for member, joined in self.joins.items() if joined == key)

    def formulas(self, key: str, had: Mapping[str, Formula]) -> dict[str, Formula]:
        """Those that a stored key's columns may have. Where sources differ on one, that which it `had`."""
        found = {}
        for made in (made for selection in self.selections for made in selection.defined):
            for name in (made.name, *(joined_name(member, made.name) for member in self.members(key))):
                if made.formula and (name not in found or made.formula == had.get(name)):
                    found[name] = made.formula
        return found

    def rule(self, key: str) -> Rule:
        return next((rule for pattern, rule in self.patterns if fnmatchcase(key, pattern)), self.default)

    @property
    def rules(self) -> list[Rule]:
        return [self.default, *(rule for _, rule in self.patterns)]

    @property
    def horizon(self) -> int:
        """The longest of any key."""
        return max(rule.settings.horizon for rule in self.rules)

    @property
    def extras(self) -> tuple[str, ...]:
        """Those of any key."""
        quantiles = dict.fromkeys(p for rule in self.rules for p in rule.settings.quantiles)
        moments = any(rule.settings.moments for rule in self.rules)
        return extra_names(quantiles, moments, any("totals" in rule.stages for rule in self.rules))

    @property
    def chooses_step(self) -> bool:
        """Whether some key has a horizon in time, and no step."""
        return any(rule.bars and rule.bars.span for rule in self.rules)

    @property
    def session_zone(self) -> str | None:
        """The zone of the keys' sessions, if they have but one."""
        zones = {rule.session.zone for rule in self.rules if rule.session}
        return zones.pop() if len(zones) == 1 else None

    @property
    def merges(self) -> bool:
        """Whether only a batch's ticks matter, so that batches can be forecast as one."""
        return len(set(self.selections)) < 2 and self.heartbeat is None and not self.options.future

    @property
    def beat(self) -> int | None:
        """How often a live source must tell the time, in nanoseconds, for quiet bars to close."""
        steps = [rule.bars.step for rule in self.rules if rule.bars]
        return min(max(min(steps) // 4, SECOND // 10), 5 * SECOND) if steps else None

    @property
    def silent(self) -> bool:
        """Whether an alert is for silence."""
        return any(isinstance(alert.condition, Silent) for alert in self.alerts)

    @property
    def heartbeat(self) -> int | None:
        """`beat`, or more often if a silence must be noticed."""
        spans = [a.condition.after or 2 * SECOND for a in self.alerts if isinstance(a.condition, Silent)]
        beats = [min(max(span // 4, SECOND // 10), SECOND) for span in spans]
        return min(filter(None, [self.beat, *beats]), default=None)


def make_plan(
    options: EngineOptions,
    columns: Iterable[str] | None = None,
    spacing: int | None = None,
    selections: tuple[Selection, ...] | None = None,
) -> Plan:
    """`spacing` is the usual time between the source's ticks, if that is known.

    `selections` are those of all the sources; by default there is one, which `options` describe.
    """
    if selections is None:
        selections = (
            (Selection.of(options.value, options.inputs),) if isinstance(options, ColumnOptions) else ()
        )
    defined = [made for selection in selections for made in selection.defined]
    columns = None if columns is None else [*columns, *(made.name for made in defined)]
    check_count("--max-keys", options.max_keys, 1, 10**9)
    check_count("--max-channels", options.max_channels, 1, 10**9)
    if options.max_memory is not None:
        check_count("--max-memory", options.max_memory, 1, 10**9)
    plan = Plan(
        _rule(options, spacing),
        tuple((pattern, _rule(chosen, spacing)) for pattern, chosen in options.keys),
        _joins(options.join),
        Capacity(options.max_keys, options.max_channels, (options.max_memory or 0) * MIB or default_memory()),
        None if columns is None else frozenset(name.casefold() for name in columns),
        options,
        spacing,
        parse_alerts(options.all_alerts),
    )
    plan = replace(plan, selections=selections if defined else ())
    if plan.beat is None and (name := next((made.name for made in defined if made.formula), None)):
        raise UsageError(f"{name!r} is made of a bar's ticks; add --every, such as --every 1m.")
    if name := next((name for name in plan.joins.values() if not plan.rule(name).bars), None):
        raise UsageError(f"--join {name} needs a step that its keys share; add --every, such as --every 1s.")
    if text := next(filter(is_calculation, options.future), None):
        raise UsageError(f"--future takes a column, and not an expression such as {text!r}; name its column.")
    if options.future and any(rule.family is not own_family for rule in plan.rules):
        raise UsageError("--future is for our own models, and not for river's; use --input.")
    return plan


def _rule(options: KeyOptions, spacing: int | None) -> Rule:
    horizon, every = str(options.horizon), options.every
    span = None if horizon.lstrip("-").isdecimal() else parse_duration("--horizon", horizon)
    step = None if every in ("auto", "tick") else parse_duration("--every", every)
    session = None if options.session is None else Session.parse(options.session, options.timezone)
    bars = None
    if span and every == "tick":
        raise UsageError("--every tick has no length; give --horizon as a number of ticks.")
    if step:
        bars = _bars(options, step, "last", None)
    elif span:
        bars = _bars(options, *choose_step(span, spacing), span)
    elif options.agg or options.fill or options.stale:
        raise UsageError("--agg, --fill and --stale apply to bars; add --every, such as --every 1m.")
    if session and bars and bars.step <= DAY:
        if span and in_weeks(horizon):
            span = round(span / DAY * 5 / 7) * DAY or DAY
        bars = replace(bars, session=session, span=bars.span and span)
    steps = bars.steps(span) if span and bars else int(horizon)
    if span and steps > MAX_HORIZON:
        raise UsageError(f"--horizon {horizon} is over {MAX_HORIZON:,} steps of {every}; lengthen --every.")

    family: Family = own_family
    chosen: dict[str, Any] = {name: getattr(options, name) for name in _AS_GIVEN}
    # From Python, a model may also be a river forecaster itself.
    if not isinstance(options.model, str) or options.model.startswith("river:"):
        if own := next((name for name in _OWN_SETTINGS if chosen[name] is not None), None):
            raise UsageError(f"--{own} is for our own models, and not for river's; leave it out.")
        family = entry_points(group="stream_engine.models")["river"].load()(options.model)
        chosen["model"] = "auto"
    if session:
        chosen["timezone"] = options.timezone or session.zone
    seasons, periods = _seasons(options, bars)
    settings = Settings(steps, quantiles=tuple(dict.fromkeys(options.quantile)), season=seasons, **chosen)
    floors, ceilings = (dict(named_numbers(f"--{end}", getattr(options, end))) for end in ("min", "max"))
    rule = Rule(settings, every == "auto", bars, family, floors=floors, ceilings=ceilings, periods=periods)
    rule = replace(rule, codes=tuple(named_numbers("--missing", options.missing)), session=session)
    for name in floors | ceilings:
        low, high = rule.bounds(name)
        if low is not None and high is not None and low >= high:
            raise UsageError(
                f"--min {low:g} is not below --max {high:g}{name and f' for {name!r}'}; change one."
            )
    if options.total is not None:
        from .totals import TotalStage, period_of  # it imports numba

        step = bars.step if bars else 0
        period = period_of(options.total, step)
        stage = partial(TotalStage, period, settings, step, options.agg, rule.bounds, session)
        rule = replace(rule, stages={"totals": stage, **rule.stages})
    return rule


def named_numbers(option: str, given: Iterable[str]) -> list[tuple[str, float]]:
    """Each `[COL=]X` as its casefolded column, or "", and its number."""
    found = []
    for text in given:
        channel, _, number = text.rpartition("=")
        try:
            value = float(number)
        except ValueError:
            value = math.nan
        if math.isnan(value):
            raise UsageError(
                f"{option} {text!r} is not a number; write it as 0, or as level=0 for one column."
            )
        found.append((channel.strip().casefold(), value))
    return found


def _seasons(options: KeyOptions, bars: BarRule | None) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Those in steps, and those in nanoseconds."""
    counts = [text for text in options.season if text.lstrip("-").isdecimal() and len(text) < 20]
    periods = [parse_duration("--season", text) for text in options.season if text not in counts]
    if periods and options.every == "tick":
        raise UsageError("--every tick has no length; give --season as a number of ticks.")
    for period in periods:
        if bars and not 2 <= period / bars.step <= MAX_WINDOW:
            said = f"{duration_text(period)} must be 2 to {MAX_WINDOW:,} steps of {duration_text(bars.step)}"
            raise UsageError(f"--season {said}; change it, or --every.")
    # Ticks may skip nights or weekends, so their times tell a day and a week better than a count would.
    even = bars and not bars.session
    return tuple(map(int, counts)), tuple(p for p in periods if even or p not in (DAY, 7 * DAY))


def choose_step(span: int, spacing: int | None) -> tuple[int, str]:
    """The step for a horizon, and the default aggregate, given the ticks' spacing if that is known.

    The step keeps the forecast short, but is at most an hour where it can be: longer ones lose the shape of
    a day, and take months to learn from. Over such a step the last of many ticks says too little.
    """
    if span % MONTH == 0 and (spacing or 0) >= 28 * DAY:
        months = next(count for count in (12, 6, 3, 2, 1) if 0.9 * count * MONTH <= (spacing or 0))
        return min(months * MONTH, span), "last"
    wanted = max(min(span / _USUAL_STEPS, HOUR), span / _MOST_CHOSEN_STEPS, 0.9 * (spacing or 0))
    fits = [step for step in _ROUND_STEPS if min(wanted, span) <= step <= span] or [span]
    step = next((step for step in fits[:2] if span % step == 0 and step <= max(HOUR, fits[0])), fits[0])
    return step, "mean" if span >= DAY and step >= 2 * (spacing or 0) else "last"


def _bars(options: KeyOptions, step: int, default: str, span: int | None) -> BarRule:
    aggregates = {}
    for given in options.agg:
        channel, _, aggregate = given.rpartition("=")
        check_choice("--agg", aggregate, AGGREGATES)
        aggregates[channel.casefold()] = aggregate
    if options.fill:
        check_choice("--fill", options.fill, FILLS)
    stale = parse_duration("--stale", options.stale) if options.stale else None
    if stale and stale // step > MAX_FILLED:
        raise UsageError(f"--stale is over {MAX_FILLED:,} steps of {duration_text(step)}; shorten it.")
    return BarRule(step, stale, aggregates, options.fill, span, default)


def _joins(given: Iterable[str]) -> dict[str, str]:
    joins: dict[str, str] = {}
    for join in given:
        name, _, listed = (part.strip() for part in join.partition("="))
        members = [member.strip() for member in listed.split(",")]
        if not name or len(members) < 2 or not all(members):
            raise UsageError(f"--join {join!r} must name two keys or more, as in pair=BTCUSDT,ETHUSDT.")
        for member in members:
            if member in joins:
                raise UsageError(f"--join has {member!r} twice; a key can be part of one join.")
            joins[member] = name
    return joins


class Recipe(Struct, frozen=True):
    """What a plan was made from, so that batches can be replayed under the settings that they first met."""

    options: EngineOptions
    columns: tuple[str, ...] | None
    spacing: int | None
    selections: tuple[Selection, ...] = ()

    @classmethod
    def of(cls, plan: Plan) -> Self:
        # A run's options are a subclass, whose addresses may hold secrets.
        own = {field.name: getattr(plan.options, field.name) for field in dataclasses.fields(EngineOptions)}
        own["alerts"] = tuple((rule, options.without_sinks()) for rule, options in plan.options.alerts)
        return cls(
            EngineOptions(**own),
            None if plan.columns is None else (*sorted(plan.columns),),
            plan.spacing,
            plan.selections,
        )

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return msgspec.msgpack.decode(data, type=cls)

    def to_bytes(self) -> bytes:
        return msgspec.msgpack.encode(self)

    def plan(self) -> Plan:
        return make_plan(self.options, self.columns, self.spacing, self.selections)
