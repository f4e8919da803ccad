"""Makes a command's options from a dataclass of them, and gathers what the user gave."""

import dataclasses
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, get_origin

import typer


def option(name: str, metavar: str, help: str, **more: Any) -> Any:
    more.setdefault("envvar", "STREAM_ENGINE_" + name.upper().replace("-", "_"))
    return typer.Option(f"--{name}", metavar=metavar, help=help, show_envvar=False, **more)


def with_options(form: type[Any]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command `--config` and every option of `form`. It gets them as its parameter `options`.

    The command line outranks the variables, and they outrank the file. If the command has a parameter
    `sources`, the file can give those too. A parameter named like an option takes its place.
    """

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        own = [p for p in inspect.signature(command).parameters.values() if p.name != "options"]
        fields = [field for field in dataclasses.fields(form) if field.metadata]
        fields = [field for field in fields if all(field.name != parameter.name for parameter in own)]

        def call(config: Path | None, **arguments: Any) -> None:
            from .config import load_options, with_recorded

            given = {field.name: arguments.pop(field.name) for field in fields}
            given["source"] = arguments.get("sources")
            given = {name: value for name, value in given.items() if value not in (None, [])}
            options, sources = load_options(form, given, config)
            if "sources" in arguments:
                arguments["sources"] = sources
                options = with_recorded(options, given, sources)
            command(options=options, **arguments)

        config = _parameter("config", Path, option("config", "FILE.toml", "Take options from this file."))
        parameters = [*own, *map(_parameter_for, fields), config]
        call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        call.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        call.__name__, call.__doc__ = command.__name__, command.__doc__
        return call

    return decorate


def _parameter_for(field: dataclasses.Field[Any]) -> inspect.Parameter:
    kind: Any = field.type
    help = field.metadata["help"]
    if get_origin(kind) is tuple:
        kind, help = list[float] if kind == tuple[float, ...] else list[str], f"{help} Repeatable."
    elif kind == int | str:
        kind = str
    if field.default and get_origin(kind) is not Literal:
        help = f"{help} [default: {field.default}]"
    # `load_options` reads the variable, as a layer of its own.
    described = option(field.name.replace("_", "-"), field.metadata["metavar"], help, envvar=None)
    return _parameter(field.name, kind, described)


def _parameter(name: str, kind: Any, described: Any) -> inspect.Parameter:
    annotation = Annotated[kind | None, described]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
