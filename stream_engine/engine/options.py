"""Every option, once: the command line, its variables, TOML files and Python callers all fill these in."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, TypeVar, get_origin

import msgspec

from ..errors import UsageError
from ..models.settings import MODELS, Settings
from .limits import Capacity

DEFAULT_STATE = "stream-engine-state"
# A history takes these from its source. The others name the fields of messages, which an export lacks.
FOR_HISTORY = ("rename", "timezone", "decimal", "encoding")

_COMMAND_LINE_ONLY = {"dry_run", "no_state", "sources", "sinks", "histories"}
_SETTINGS, _CAPACITY = Settings(), Capacity()
_FORMAT = "nested|flat|long|influx", "The shape of records; by default nested JSON."
_DIGITS = "N|auto|all", "Significant digits in text; auto keeps as many as the interval warrants.", "all"
_ZONE = "ZONE", "The zone of routines, of days, and of times that name none, such as Europe/Rome."
_FUTURE = "COL", "An input whose future is given, in rows with nothing to forecast.", ()
_RENAME = "RULE", "The key of a history's series, as in 'sensor.hall -> zigbee2mqtt/hall[temperature]'.", ()


def _option(metavar: str, help: str, default: object = None) -> Any:
    return field(default=default, metadata={"metavar": metavar, "help": help})


@dataclass(frozen=True, kw_only=True)
class ColumnOptions:
    """How a source is read."""

    key: tuple[str, ...] = _option(
        "COL", "A column that names each series, :file for a series a file, or none.", ()
    )
    name: str | None = _option("KEY", "The key of a file, pipe or websocket whose ticks name none.")
    time: str | None = _option("COL", "The column of times, or none.")
    value: tuple[str, ...] = _option(
        "COL|NAME=EXPRESSION", "A column to forecast; by default, every measurement.", ()
    )
    input: tuple[str, ...] = _option("COL|NAME=EXPRESSION", "A column that helps, but is not forecast.", ())
    future: tuple[str, ...] = _option(*_FUTURE)
    ignore: tuple[str, ...] = _option("COL", "A column to leave out.", ())
    items: str | None = _option("PATH", "The field of a message that holds its ticks, such as data.")
    time_format: str | None = _option(
        "PATTERN", "How times are spelt: as %d/%m/%Y, days, number, ms or ms-since-midnight."
    )
    timezone: str | None = _option(*_ZONE)
    decimal: Literal[".", ","] | None = _option(".|,", "A CSV file's decimal mark.")
    encoding: str = _option("NAME", "A file's text encoding.", "utf-8")

    @property
    def inputs(self) -> tuple[str, ...]:
        named = {name.casefold() for name in self.input}
        return self.input + tuple(name for name in self.future if name.casefold() not in named)

    @property
    def named_columns(self) -> tuple[str, ...] | None:
        """All that may be channels or inputs, unless the channels are left for the source to find."""
        return self.value + self.inputs if self.value else None


@dataclass(frozen=True, kw_only=True)
class FeedOptions:
    """How a live source or a recording is followed."""

    subscribe: tuple[str, ...] = _option("JSON", "A message to send when a websocket opens.", ())
    speed: float | None = _option("X", "Replay at X times the original pace; by default, flat out.")


@dataclass(frozen=True, kw_only=True)
class KeyOptions:
    """How a key is timed and modelled."""

    horizon: int | str = _option("N|DURATION", "How far ahead, in steps or as 2h.", _SETTINGS.horizon)
    level: float = _option("P", "The intervals' coverage.", _SETTINGS.level)
    quantile: tuple[float, ...] = _option("P", "A quantile to forecast too, such as 0.99.", ())
    moments: bool = _option("", "Forecast the mean and the standard deviation too.", False)
    total: str | None = _option("day|DURATION", "Forecast the sums of the rest of today and of tomorrow too.")
    min: tuple[str, ...] = _option("[COL=]X", "The least possible value.", ())
    max: tuple[str, ...] = _option("[COL=]X", "The greatest possible value.", ())
    missing: tuple[str, ...] = _option("[COL=]X", "A code that stands for no value, such as -999.", ())
    season: tuple[str, ...] = _option("N|DURATION", "The length of a cycle; by default it is found.", ())
    timezone: str | None = _option(*_ZONE)
    model: str = _option("NAME", f"One of {', '.join(MODELS)}, or river:MODEL.", _SETTINGS.model)
    lags: int | None = _option("N", "Past ticks in the delay embedding.")
    degree: int | None = _option("N", "The degree of the polynomial features.")
    window: int | None = _option("N", "Ticks in the window that refits use.")
    units: int | None = _option("N", "Units in the random layer of esn and hammerstein.")
    activation: str | None = _option("NAME", "The function of those units, such as tanh or sine.")
    seed: int = _option("N", "The seed that draws those units.", _SETTINGS.seed)
    transform: str | None = _option("log|log-all", "Model logarithms of the channels, or of the inputs too.")
    every: str = _option("auto|tick|DURATION", "What one step is. A duration makes bars.", "auto")
    agg: tuple[str, ...] = _option(
        "[COL=]HOW", "A bar's value: last, as is usual, mean, tick-mean, sum, min, max or increase.", ()
    )
    fill: Literal["hold", "missing", "zero"] | None = _option(
        "hold|missing|zero", "An empty bar's value; by default zero for a sum, else hold."
    )
    stale: str | None = _option("DURATION", "The silence after which bars are no longer filled.")
    session: str | None = _option(
        "'HH:MM-HH:MM ZONE'", "Trading hours, on weekdays; other ticks are skipped."
    )


@dataclass(frozen=True, kw_only=True)
class AlertOptions:
    """Those that each alert can have."""

    name: str | None = _option("TEXT", "What events call it; by default its rule.")
    match: str = _option("PATTERN", "The keys that it watches.", "*")
    probability: float | None = _option("P", "How likely a crossing must be; by default 0.5.")
    hold: str | None = _option("DURATION", "How long it must hold before it fires.")  # `for`
    clear: float | None = _option("X", "The level at which it ends.")

    def without_sinks(self) -> "AlertOptions":
        return AlertOptions(**{option.name: getattr(self, option.name) for option in fields(AlertOptions)})


@dataclass(frozen=True, kw_only=True)
class RoutedAlertOptions(AlertOptions):
    """With its sinks, whose addresses may hold secrets, and so are never stored."""

    to: tuple[str, ...] = _option("SINK", "Where its events go, in place of --alert-to.", ())


@dataclass(frozen=True, kw_only=True)
class EngineOptions(KeyOptions):
    """All that decides the forecasts, given the ticks."""

    join: tuple[str, ...] = _option("NAME=KEY,KEY", "Forecast these keys together, as one.", ())
    future: tuple[str, ...] = _option(*_FUTURE)
    max_keys: int = _option("N", "The most keys held in memory.", _CAPACITY.keys)
    max_channels: int = _option("N", "The most channels held in memory, over all keys.", _CAPACITY.channels)
    max_memory: int | None = _option("MIB", "The most memory for keys; by default half of what there is.")
    keys: tuple[tuple[str, KeyOptions], ...] = ()  # by key pattern; the first match wins
    alert: tuple[str, ...] = _option("RULE", "'used > 95 within 14d', anomaly, silent or 'silent 1h'.", ())
    alerts: tuple[tuple[str, AlertOptions], ...] = ()  # those with options of their own, by rule

    @property
    def all_alerts(self) -> tuple[tuple[str, AlertOptions], ...]:
        return (*self.alerts, *((rule, AlertOptions()) for rule in self.alert))


@dataclass(frozen=True, kw_only=True)
class SinkOptions:
    """Those that each sink can have of its own."""

    format: Literal["nested", "flat", "long", "influx"] | None = _option(*_FORMAT)
    digits: int | str = _option(*_DIGITS)
    publish: Literal["every", "latest", "last"] = _option(
        "every|latest|last",
        "Which records a sink gets: all, each key's newest when it is behind, or one a key at the end.",
        "every",
    )


@dataclass(frozen=True, kw_only=True)
class HistoryOptions(ColumnOptions):
    """How a file of history is read."""

    rename: tuple[str, ...] = _option(*_RENAME)


@dataclass(frozen=True, kw_only=True)
class GaugeOptions:
    """Which forecasts /metrics has."""

    gauge: tuple[str, ...] = _option("PATTERN", "Keys whose forecasts are gauges in /metrics.", ())
    gauge_ahead: tuple[str, ...] = _option(
        "N|DURATION", "A step for those; by default the first and last.", ()
    )
    max_gauges: int = _option("N", "The most gauges that name a key.", 10_000)


@dataclass(frozen=True, kw_only=True)
class SourceOptions(ColumnOptions, FeedOptions):
    """Those that each source can have of its own."""

    history: tuple[str, ...] = _option("FILE", "The source's past, to learn on the first start.", ())
    rename: tuple[str, ...] = _option(*_RENAME)
    histories: tuple[tuple[str, HistoryOptions], ...] = ()  # those with options of their own, by address


@dataclass(frozen=True, kw_only=True)
class BacktestOptions(EngineOptions, ColumnOptions):
    """Those of `backtest`."""


@dataclass(frozen=True, kw_only=True)
class RunOptions(GaugeOptions, SinkOptions, EngineOptions, SourceOptions):
    """Those of `run`, and of `forecasts` in Python."""

    to: tuple[str, ...] = _option("SINK", "A .jsonl, .csv or .parquet file, a broker's address, or -.", ())
    alert_to: tuple[str, ...] = _option("SINK", "Where alerts' events go; by default to the log.", ())
    state: str | None = _option("DIR", f"Where state is kept; for a live source, ./{DEFAULT_STATE}.")
    no_state: bool = _option("", "Keep no state.", False)
    commit_interval: str | None = _option("DURATION", "The time between two commits; by default up to 1s.")
    spill: int = _option("MIB", "The most that may wait in the journal for a slow sink.", 1024)
    record: str | None = _option("FILE", "Keep the ticks in a recording, which run can replay.")
    http: str | None = _option("[HOST:]PORT", "Serve a live page, /healthz, /metrics and the forecasts.")
    drift: bool = _option("", "Log and count changes of regime.", False)
    dry_run: bool = _option("", "Show the keys, channels, clock and rejects, and write nothing.", False)
    sources: tuple[tuple[str, SourceOptions], ...] = ()  # those with options of their own, by address
    sinks: tuple[tuple[str, SinkOptions], ...] = ()


@dataclass(frozen=True, kw_only=True)
class ExplainOptions(EngineOptions, ColumnOptions):
    """Those of `explain`."""

    only: tuple[str, ...] = _option("KEY", "Explain only this key.", ())


@dataclass(frozen=True, kw_only=True)
class StepOptions(EngineOptions, ColumnOptions):
    """Those of the step in a Quix Streams application."""

    format: Literal["nested", "flat", "long", "influx"] | None = _option(*_FORMAT)
    digits: int | str = _option(*_DIGITS)


@dataclass(frozen=True, kw_only=True)
class ClusterOptions(SinkOptions, StepOptions):
    """Those of `cluster`."""

    to: tuple[str, ...] = _option("SINK", "kafka://HOST/TOPIC, on the brokers of the source.", ())
    alert_to: tuple[str, ...] = _option("SINK", "A topic for alerts' events; by default, the log.", ())
    state: str = _option("DIR", "This worker's copy of the state.", "stream-engine-cluster")
    commit_interval: str = _option("DURATION", "The time between two commits of the changed keys.", "30s")
    sources: tuple[tuple[str, SourceOptions], ...] = ()
    sinks: tuple[tuple[str, SinkOptions], ...] = ()


def digits_of(given: int | str) -> int | Literal["auto", "all"]:
    if (text := str(given).lower()) in ("auto", "all"):
        return "auto" if text == "auto" else "all"
    if text not in map(str, range(1, 16)):
        raise UsageError(f"--digits {given!r} is not valid; give a number from 1 to 15, auto or all.")
    return int(text)


Form = TypeVar("Form", bound=KeyOptions)
Part = TypeVar("Part", bound=KeyOptions | AlertOptions)
Whole = TypeVar("Whole", bound=EngineOptions)


def from_keywords(form: type[Whole], given: Mapping[str, Any], command: str) -> Whole:
    """A Python caller's options for `command`. `keys` maps patterns of keys to options of their own."""
    shared = {name: value for name, value in given.items() if name not in ("keys", "alerts")}
    options, patterns = _convert(form, shared, {}, command), dict(given.get("keys") or {})
    keys = tuple((pattern, _convert(KeyOptions, own, shared, command)) for pattern, own in patterns.items())
    tables = given.get("alerts") or ()
    alerts = tuple(map(_alert, [tables] if isinstance(tables, Mapping | str) else tables))
    return replace(options, keys=keys, alerts=alerts)


def _alert(table: object) -> tuple[str, AlertOptions]:
    own = (
        {("hold" if name == "for" else name): v for name, v in table.items()}
        if isinstance(table, Mapping)
        else {}
    )
    if not isinstance(rule := own.pop("rule", None), str):
        raise UsageError("Each of alerts is a dict with a rule, such as {'rule': 'used > 95', 'for': '10m'}.")
    if unknown := own.keys() - {option.name for option in fields(RoutedAlertOptions)}:
        raise UsageError(
            f"An alert has no option {min(unknown)!r}; use name, match, probability, for, clear or to."
        )
    return rule, _convert(RoutedAlertOptions, own | {"hold": as_text(own.get("hold"))}, {}, "run")


def _convert(form: type[Part], given: dict[str, Any], inherited: dict[str, Any], command: str) -> Part:
    kinds = {option.name: option.type for option in fields(form)}
    if unknown := sorted(given.keys() - (kinds.keys() - _COMMAND_LINE_ONLY)):
        raise UsageError(f"There is no option {unknown[0]!r} here; see stream-engine {command} --help.")
    values = {
        name: value for name, value in (inherited | given).items() if name in kinds and value is not None
    }
    for name, value in values.items():
        if name == "model":  # it may be a river forecaster
            continue
        plain = msgspec.to_builtins(value, enc_hook=_plain)
        repeatable = get_origin(kinds[name]) is tuple
        try:
            values[name] = msgspec.convert(items_of(plain, kinds[name]) if repeatable else plain, kinds[name])
        except msgspec.ValidationError as error:
            raise UsageError(f"{name}={value!r} is not valid: {error}.") from None
    return form(**values)


def items_of(value: Any, kind: object) -> list[Any]:
    """A repeatable option's items, given as a list, as one alone, or as a table for each `COL=X`."""
    if isinstance(value, dict):
        return [f"{name}={item}" for name, items in value.items() for item in items_of(items, kind)]
    items = list(value) if isinstance(value, list | tuple) else [value]
    return list(map(as_text, items)) if kind == tuple[str, ...] else items


def as_text(value: Any) -> Any:
    """A port, a column of a file with no header, and a step are all text, though they look like numbers."""
    return str(value) if type(value) in (int, float) else value


def _plain(value: Any) -> object:
    """A numpy number or array, some other collection, or a path."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return list(value) if isinstance(value, Iterable) else str(value)
