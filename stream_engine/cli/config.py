"""Reads options from a TOML file, under those from the command line."""

import dataclasses
import difflib
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar, get_args, get_origin
from urllib.parse import quote, urlencode

import msgspec

from ..engine.options import KeyOptions, RunOptions, SinkOptions, SourceOptions
from ..errors import UsageError

Form = TypeVar("Form")
Table = dict[str, Any]

MAX_BYTES = 1 << 20
_SECTIONS = {
    "sources": ("address", SourceOptions),
    "sinks": ("address", SinkOptions),
    "keys": ("match", KeyOptions),
}


def load_options(form: type[Form], given: Table, path: Path | None) -> tuple[Form, list[str]]:
    """The options, and the file's `source`. A file for `run` serves any command, which takes its part."""
    table = _tidy(_read(path), [*_names(RunOptions), *_names(form), "source"], str(path)) if path else {}
    source = table.pop("source", [])
    sections = {name: table.pop(name, []) for name in _SECTIONS}
    if "to" in given:
        sections["sinks"] = []
    for name, other in (("state", "no_state"), ("no_state", "state")):
        if name in given:
            table.pop(other, None)
    shared, own = table | given, {}
    for name, (head, part) in _SECTIONS.items():
        if name in _names(form):
            where = f"{path}, [[{name}]]"
            own[name] = tuple(_section(entry, head, part, shared, where) for entry in _list(sections[name]))
    options: Any = _convert(form, shared, str(path))
    return dataclasses.replace(options, **own), [str(address) for address in _list(source)]


def _read(path: Path) -> Table:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise UsageError(f"{path} is over {MAX_BYTES:,} bytes; --config takes a TOML file of options.")
        return tomllib.loads(data.decode("utf-8-sig"))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}; check --config.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8, as TOML must be; save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}. Text goes in straight quotes.") from None


def _section(entry: Any, head: str, form: type[Any], shared: Table, where: str) -> tuple[str, Any]:
    allowed = [*_names(form), head, *["options"] * (head == "address")]
    table = _tidy(entry, allowed, where) if isinstance(entry, dict) else {}
    if not isinstance(subject := table.pop(head, None), str):
        raise UsageError(f'{where}: each needs a line {head} = "...".')
    if extra := table.pop("options", None):
        if not isinstance(extra, dict):
            raise UsageError(f"{where}: options must be a table, such as {{ qos = 2 }}.")
        subject += "?&"["?" in subject] + urlencode(list(_flatten(extra)), quote_via=quote)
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
            raise UsageError(f"{where}: there is no option {name!r} here; {remedy}")
    return tidy


def _convert(form: type[Form], table: Table, where: str) -> Form:
    values = {}
    for field in dataclasses.fields(form):  # type: ignore[arg-type]
        if field.name in table:
            value, kind = table[field.name], field.type
            if get_origin(kind) is tuple:
                value = [_text(item) for item in _list(value)]
            elif kind is str or set(get_args(kind)) == {str, type(None)}:
                value = _text(value)
            try:
                values[field.name] = msgspec.convert(value, kind, strict=False)
            except msgspec.ValidationError as error:
                raise UsageError(
                    f"{where}: {field.name} must be {field.metadata['metavar'] or 'true or false'}. {error}."
                ) from None
    return form(**values)


def _text(value: Any) -> Any:
    """A port, a column of a file with no header, and a step are all text, though they look like numbers."""
    return str(value) if type(value) in (int, float) else value


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _names(form: type[Any]) -> list[str]:
    return [field.name for field in dataclasses.fields(form)]
