"""The commands and their options. Everything heavy is imported inside them, to keep `--help` quick."""

import sys
from typing import Annotated, Any, Literal

import typer

from ..engine.limits import Capacity
from ..errors import StreamEngineError, UsageError
from ..models.settings import MODELS, Settings
from .console import complain, set_up_console

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
_DEFAULTS, _CAPACITY = Settings(), Capacity()


def _option(name: str, metavar: str, help: str, **more: Any) -> Any:
    variable = "STREAM_ENGINE_" + name.upper().replace("-", "_")
    return typer.Option(f"--{name}", metavar=metavar, help=help, envvar=variable, show_envvar=False, **more)


@app.callback()
def _overview() -> None:
    """Online forecasts with honest intervals for streams of numbers."""


@app.command(epilog="Each option is also a variable: --time-format is STREAM_ENGINE_TIME_FORMAT.")
def run(
    source: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE",
            help="A CSV, TSV, JSONL or Parquet file, - for standard input, or mqtt[s]://HOST/FILTER.",
            envvar="STREAM_ENGINE_SOURCE",
            show_envvar=False,
        ),
    ],
    to: Annotated[
        list[str] | None,
        _option("to", "SINK", "A .jsonl, .csv or .parquet file, mqtt[s]://HOST/TOPIC, or - (the default)."),
    ] = None,
    key: Annotated[str | None, _option("key", "COL", "The column that names each series, or none.")] = None,
    time: Annotated[str | None, _option("time", "COL", "The column of times, or none.")] = None,
    value: Annotated[
        list[str] | None, _option("value", "COL", "A column to forecast; by default, every measurement.")
    ] = None,
    input: Annotated[
        list[str] | None, _option("input", "COL", "A column that helps, but is not forecast.")
    ] = None,
    horizon: Annotated[int, _option("horizon", "N", "How many steps ahead.")] = _DEFAULTS.horizon,
    level: Annotated[float, _option("level", "P", "The intervals' coverage.")] = _DEFAULTS.level,
    model: Annotated[str, _option("model", "NAME", f"One of {', '.join(MODELS)}.")] = _DEFAULTS.model,
    lags: Annotated[int | None, _option("lags", "N", "Past ticks in the delay embedding.")] = None,
    degree: Annotated[int | None, _option("degree", "N", "The degree of the polynomial features.")] = None,
    window: Annotated[int | None, _option("window", "N", "Ticks in the window that refits use.")] = None,
    every: Annotated[
        Literal["auto", "tick"],
        _option("every", "auto|tick", "auto bridges dropouts in evenly spaced ticks; tick ignores times."),
    ] = "auto",
    format: Annotated[
        Literal["nested", "flat"] | None, _option("format", "nested|flat", "The shape of JSON records.")
    ] = None,
    time_format: Annotated[
        str | None, _option("time-format", "PATTERN", "How times are spelt, such as %d/%m/%Y.")
    ] = None,
    decimal: Annotated[
        Literal[".", ","] | None, _option("decimal", ".|,", "A CSV file's decimal mark.")
    ] = None,
    encoding: Annotated[str, _option("encoding", "NAME", "A file's text encoding.")] = "utf-8",
    max_keys: Annotated[int, _option("max-keys", "N", "Skip keys beyond these.", min=1)] = _CAPACITY.keys,
    max_channels: Annotated[
        int, _option("max-channels", "N", "Skip channels beyond these, over all keys.", min=1)
    ] = _CAPACITY.channels,
    dry_run: Annotated[
        bool, _option("dry-run", "", "Show the keys, channels, clock and rejects, and write nothing.")
    ] = False,
) -> None:
    """Learn each series in SOURCE and publish a forecast for every tick.

    --to, --value and --input may be repeated.
    """
    from ..engine.ports import Reading
    from .run import Job, run_job

    settings = Settings(horizon=horizon, level=level, model=model, lags=lags, degree=degree, window=window)
    reading = Reading(key, time, tuple(value or ()), tuple(input or ()), time_format, decimal, encoding)
    capacity = Capacity(max_keys, max_channels)
    run_job(Job(source, to or ["-"], reading, settings, format, every == "auto", capacity, dry_run))


@app.command()
def demo() -> None:
    """Forecast a chaotic system, a water meter and a share price, with no broker or network."""
    from .demo import run_demo

    run_demo()


def main() -> None:
    set_up_console()
    sys.exit(_status(sys.argv[1:] or ["--help"]))


def _status(arguments: list[str]) -> int:
    try:
        return app(arguments, prog_name="stream-engine", standalone_mode=False) or 0
    except typer.TyperException as error:
        complain(f"{error.format_message().rstrip('.')}. See --help.".replace("?.", "?"))
        return 2
    except StreamEngineError as error:
        complain(str(error))
        return 2 if isinstance(error, UsageError) else 1
