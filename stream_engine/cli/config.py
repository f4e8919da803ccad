"""Gathers options in layers: the command line over variables, over a TOML file, over a recording's."""

import dataclasses
import difflib
import logging
import os
import re
import tomllib
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin
from urllib.parse import quote, urlencode

import msgspec

from ..engine.options import (
    FOR_HISTORY,
    EngineOptions,
    HistoryOptions,
    KeyOptions,
    RoutedAlertOptions,
    RunOptions,
    SinkOptions,
    SourceOptions,
    as_text,
    items_of,
)
from ..engine.ports import path_of, scheme_of
from ..errors import UsageError
from ..state import recording

Form = TypeVar("Form")
Table = dict[str, Any]

_SECTIONS = {
    "sources": ("address", SourceOptions),
    "sinks": ("address", SinkOptions),
    "keys": ("match", KeyOptions),
    "alerts": ("rule", RoutedAlertOptions),
}
# Giving one of these also cancels what a lower layer says about the other.
_CANCELS = {"source": "sources", "to": "sinks", "alert": "alerts", "state": "no_state", "no_state": "state"}
_SWITCHES = {"yes": True, "on": True, "no": False, "off": False}

MAX_BYTES = 1 << 20
# The line itself is never shown, since it may hold a password.
_HINTS = {
    "[“”‘’]": "Use straight quotes.",
    "[\u00a0\u3000]": "Use plain spaces; the line has another kind.",
    r"\\": "Put text with backslashes in single quotes.",
    "=": 'Text goes in quotes, as in every = "1m", and a name is set once.',
}

log = logging.getLogger(__name__)

Options = TypeVar("Options", bound=EngineOptions)

# Giving the first of a group sets the recorded rest aside, because they might not fit it.
_GROUPS = {
    "every": ("agg", "fill", "stale", "join"),
    "model": ("lags", "degree", "window", "units", "activation"),
    "alert": ("alerts",),
    "alerts": ("alert",),
}


def load_options(form: type[Form], given: Table, path: Path | None) -> tuple[Form, list[str]]:
    """The options, and `source`. A file for `run` serves any command, which takes its part."""
    table = _tidy(read_toml(path), [*_names(RunOptions), *_names(form), "source"], str(path)) if path else {}
    for layer in (_variables(form), given):
        cancelled = {_CANCELS.get(name) for name, value in layer.items() if value}
        table = {name: value for name, value in table.items() if name not in cancelled} | layer
    source = table.pop("source", [])
    sections = {name: _list(table.pop(name, [])) for name in _SECTIONS}
    options: Any = _convert(form, table, str(path))
    for name, (head, part) in _SECTIONS.items():
        if name in _names(form):
            shared = {} if name == "alerts" else table  # whose `name` and `to` mean something else
            own = tuple(
                _section(entry, head, part, shared, f"{path}, [[{name}]]") for entry in sections[name]
            )
            options = dataclasses.replace(options, **{name: own})
    if not all(isinstance(address, str) for address in _list(source)):
        raise UsageError(f"{path}: source must be an address or a list; for options, write [[sources]].")
    return options, _list(source)


def _variables(form: type[Any]) -> Table:
    table: Table = {}
    if text := os.environ.get("STREAM_ENGINE_SOURCE"):
        table["source"] = _items(text)
    for field in dataclasses.fields(form):
        variable = f"STREAM_ENGINE_{field.name.upper()}"
        if field.metadata and (text := os.environ.get(variable)):
            value = (
                _items(text, spaced=field.name not in ("key", "alert", "rename"))
                if get_origin(field.type) is tuple
                else text
            )
            table[field.name] = _value(field, value, variable)
    return table


def _items(text: str, *, spaced: bool = True) -> list[str]:
    """A JSON array of texts, or one JSON object; otherwise spaces separate them, if they are `spaced`."""
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(text, type=list[str])
    return [text] if text.lstrip().startswith("{") or not spaced else text.split()


def _section(entry: Any, head: str, form: type[Any], shared: Table, where: str) -> tuple[str, Any]:
    allowed = [*_names(form), head, *["options"] * (head == "address")]
    allowed = ["for" if name == "hold" else name for name in allowed]
    table = _tidy(entry, allowed, where) if isinstance(entry, dict) else {}
    if "for" in table:
        table["hold"] = table.pop("for")
    if not isinstance(subject := table.pop(head, None), str):
        raise UsageError(f'{where}: each needs a line {head} = "...".')
    if extra := table.pop("options", None):
        if not isinstance(extra, dict):
            raise UsageError(f"{where}: options must be a table, such as {{ qos = 2 }}.")
        mark = "#" if scheme_of(subject) in ("http", "https") else "?"  # there, the query is the server's
        subject += ("&" if mark in subject else mark) + urlencode(list(_flatten(extra)), quote_via=quote)
    return subject, _convert(form, shared | table, where)


def _flatten(table: Table, prefix: str = "") -> Iterable[tuple[str, object]]:
    """TOML reads `security.protocol` as a table in a table."""
    for name, value in table.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, str(value).lower() if isinstance(value, bool) else value


def _tidy(table: Table, allowed: list[str], where: str) -> Table:
    tidy = {name.lower().replace("-", "_"): value for name, value in table.items()}
    for name in tidy:
        if name not in allowed:
            close = difflib.get_close_matches(name, allowed, 1)
            remedy = f"did you mean {close[0]!r}?" if close else "see --help for the names."
            if name in _names(RunOptions):
                remedy = "it is for the whole run, so put it above the first [[section]]."
            raise UsageError(f"{where}: there is no option {name!r} here; {remedy}")
    return tidy


def _convert(form: type[Form], table: Table, where: str) -> Form:
    fields = [field for field in dataclasses.fields(form) if field.name in table]  # type: ignore[arg-type]
    own: Table = {}
    if "history" in table and issubclass(form, SourceOptions):
        entries, where_own = _list(table["history"]), f"{where}, history"
        shared = {name: value for name, value in table.items() if name in FOR_HISTORY}
        tables = (entry for entry in entries if isinstance(entry, dict))
        own["histories"] = tuple(_section(t, "address", HistoryOptions, shared, where_own) for t in tables)
        table = table | {"history": [entry for entry in entries if not isinstance(entry, dict)]}
    return form(**{field.name: _value(field, table[field.name], where) for field in fields}, **own)


def _value(field: dataclasses.Field[Any], value: Any, where: str) -> Any:
    kind: Any = field.type
    kinds = {kind, *get_args(kind)}
    if get_origin(kind) is tuple:
        value = items_of(value, kind)
    elif str in kinds and int not in kinds:
        value = as_text(value)
    elif isinstance(value, str) and (bool in kinds or any(get_origin(k) is Literal for k in kinds)):
        value = _SWITCHES.get(value.lower(), value.lower())
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        expected = field.metadata["metavar"] or "true or false"
        name = "for" if field.name == "hold" else field.name
        raise UsageError(f"{where}: {name} must be {expected}. {error}.") from None


def _list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _names(form: type[Any]) -> list[str]:
    return [field.name for field in dataclasses.fields(form) if field.name != "histories"]


def read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}; check --config.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8, as TOML must be; save it as UTF-8.") from None
    if len(text) > MAX_BYTES:
        raise UsageError(f"{path} is over {MAX_BYTES:,} bytes; --config takes a TOML file of options.")
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1 if place else -1]
        hints = (hint for cause, hint in _HINTS.items() if re.search(cause, line))
        raise UsageError(f"{path} is not valid TOML: {error}. {next(hints, 'Write name = value.')}") from None


def with_recorded(options: Options, given: Collection[str], addresses: Sequence[str]) -> Options:
    path = path_of(addresses[0]) if addresses else None
    if not (path and os.path.isfile(path) and recording.is_recording(path)):  # noqa: PTH113 - it never raises
        return options
    with recording.mapped(path) as (_, recipe, _):
        recorded = recipe.options if recipe else EngineOptions()
    chosen = {*given, *_changed(options)}
    chosen.update(
        *(rest for first, rest in _GROUPS.items() if first in chosen and _differs(first, options, recorded))
    )
    taken = {name: getattr(recorded, name) for name in _changed(recorded) if name not in chosen}
    if taken:
        log.info("Taken from the recording: %s.", ", ".join(name.replace("_", "-") for name in taken))
    return dataclasses.replace(options, **taken)


def _differs(name: str, a: EngineOptions, b: EngineOptions) -> bool:
    return bool(getattr(a, name) != getattr(b, name))


def _changed(options: EngineOptions) -> list[str]:
    return [
        field.name
        for field in dataclasses.fields(EngineOptions)
        if _differs(field.name, options, EngineOptions())
    ]
