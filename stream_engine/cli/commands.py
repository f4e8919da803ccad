"""Each command's arguments and help. A command imports what is heavy when it runs, to keep `--help` quick."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from ..engine.options import DEFAULT_STATE, BacktestOptions, ClusterOptions, ExplainOptions, RunOptions
from ..errors import UsageError, counted
from ..models.settings import MODELS
from .arguments import option, with_options
from .console import printable

app = typer.Typer(
    help="Online forecasts with honest intervals for streams of numbers.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
state_app = typer.Typer(help="List, reset or back up the keys of a state directory.")
app.add_typer(state_app, name="state")
deployment_app = typer.Typer()  # typer lists groups last, and these belong after `state`
app.add_typer(deployment_app)

_PORT = "8080"
_HTTP = typer.Option(
    metavar="[[HOST:]PORT]", help=f"Play slowly on a live page, until Ctrl-C; by default on port {_PORT}."
)
_SOURCES = typer.Argument(
    metavar="SOURCE...",
    help="CSV, TSV, JSONL or Parquet files, a recording, - for standard input, mqtt[s]://HOST/FILTER, "
    "kafka://HOST/TOPIC, binance://BTCUSDT, coinbase://BTC-USD, kraken://BTC/USD or ws[s]://URL.",
)
_FILES = typer.Argument(metavar="FILE...", help="CSV, TSV, JSONL or Parquet files, or a recording.")
_MODEL = option("model", "NAME", f"One of {', '.join(MODELS)}, or river:MODEL. Repeat it to compare several.")
_JSON = option("json", "", "Print the results as JSON.")
_REPORT = option("report", "FILE.html", "Also write a page of charts, which works offline.")
_EACH = option("each", "", "Print each channel's tables, however many channels there are.")
_LEARNT = typer.Argument(
    metavar="FILE_OR_STATE_DIR...",
    help="Data files or a recording to learn from, a saved Forecaster, or a state directory.",
)
_TOPIC = typer.Argument(
    metavar="SOURCE", help="kafka://HOST/TOPIC", envvar="STREAM_ENGINE_SOURCE", show_envvar=False
)
_State = Annotated[Path | None, option("state", "DIR", f"The directory; by default ./{DEFAULT_STATE}.")]


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"stream-engine {version('rrc-stream-engine')}")
        raise typer.Exit


_VERSION = typer.Option("--version", callback=_print_version, help="Show the version and exit.")


@app.callback()
def _options(version: Annotated[bool, _VERSION] = False) -> None:
    pass


class _DemoCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        # typer has no option whose value may be left out.
        return super().parse_args(ctx, [*args, _PORT] if args[-1:] == ["--http"] else args)


@app.command(cls=_DemoCommand)
def demo(http: Annotated[str | None, _HTTP] = None) -> None:
    """Forecast chaos, a home's load, a filling disk and a share's risk, with no broker or network."""
    from .demo import run_demo

    run_demo(http)


@app.command(epilog="Each option is also a TOML key, and a variable such as STREAM_ENGINE_TIME_FORMAT.")
@with_options(RunOptions)
def run(options: RunOptions, sources: Annotated[list[str] | None, _SOURCES] = None) -> None:
    """Learn each series in SOURCE and publish a forecast for every tick."""
    from .run import run_job

    run_job(sources or [], options)


@app.command()
@with_options(BacktestOptions)
def backtest(
    options: BacktestOptions,
    sources: Annotated[list[str] | None, _FILES] = None,
    model: Annotated[list[str] | None, _MODEL] = None,
    json: Annotated[bool, _JSON] = False,
    report: Annotated[Path | None, _REPORT] = None,
    each: Annotated[bool, _EACH] = False,
) -> None:
    """Replay FILE, score every forecast, and say whether they beat the last value or cycle."""
    from .backtest import run_backtest

    run_backtest(sources or [], options, model or [], json, report, each)


@app.command()
@with_options(ExplainOptions)
def explain(options: ExplainOptions, sources: Annotated[list[str] | None, _LEARNT] = None) -> None:
    """Show each key's mix of models, its sparse equations and its factors."""
    from .explain import explain_job

    explain_job(sources or [], options)


@deployment_app.command()
def warmup() -> None:
    """Compile every kernel and all bytecode now, for an image build or a first boot."""
    from .warmup import warm_up

    warm_up()


@deployment_app.command(epilog="Start it on as many machines as the topic has partitions, or fewer.")
@with_options(ClusterOptions)
def cluster(options: ClusterOptions, sources: Annotated[list[str] | None, _TOPIC] = None) -> None:
    """Be one of several workers that share the keys of a Kafka topic."""
    from ..cluster.job import work
    from .footprint import skip_blas_probe

    skip_blas_probe()
    work(sources or [], options)


def _arguments(metavar: str) -> object:
    return typer.Argument(metavar=metavar, show_default=False)


@state_app.command("list")
def list_keys(
    directory: Annotated[Path | None, _arguments("[DIR]")] = None,
    state: _State = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON object for each key.")] = False,
) -> None:
    """Show each key's last seq, step and channels. The run may be live."""
    from ..state.store import Store
    from ..state.upkeep import View

    with Store.snapshot(directory or state or Path(DEFAULT_STATE)) as snapshot:
        rows = list(View(snapshot, learn=False).rows())
    if as_json:
        for row in rows:
            print(json.dumps(dict(zip(("key", "seq", "step", "channels", "inputs"), row, strict=True))))
        return
    lines = [("key", "seq", "step", "channels")]
    for key, seq, step, channels, inputs in rows:
        names = ", ".join(channels) + f"; inputs {', '.join(inputs)}" * bool(inputs)
        lines.append((printable(key), str(seq), "tick" if step is None else f"{step:.10g}", printable(names)))
    widths = [min(max(len(line[column]) for line in lines), 60) for column in range(3)]
    for line in lines:
        print(f"{line[0]:<{widths[0]}}  {line[1]:>{widths[1]}}  {line[2]:>{widths[2]}}  {line[3]}")


@state_app.command()
def reset(
    arguments: Annotated[list[str] | None, _arguments("[DIR] KEY...")] = None,
    state: _State = None,
    key: Annotated[list[str] | None, typer.Option(metavar="KEY", help="A key to forget. Repeatable.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Forget every key.")] = False,
) -> None:
    """Forget what has been learnt of some keys. The run must be stopped."""
    from ..state import upkeep
    from ..state.directory import holds_state

    keys = [*(arguments or ())]
    if keys and holds_state(Path(keys[0])):
        state = Path(keys.pop(0))
    keys += key or ()
    if bool(keys) == everything:
        raise UsageError("Name the keys to forget, or give --all; `state list` shows them.")
    count = upkeep.reset(state or Path(DEFAULT_STATE), keys or None)
    print(f"Forgot {counted(count, 'key')}.")


@state_app.command()
def backup(paths: Annotated[list[Path], _arguments("[DIR] COPY")], state: _State = None) -> None:
    """Copy the state to a new directory, which a run can take as its --state. The run may be live."""
    from ..state.upkeep import back_up

    *given, copy = paths
    if len(given) > 1:
        raise UsageError("Give the state's directory and one new directory for the copy.")
    back_up(given[0] if given else state or Path(DEFAULT_STATE), copy)
    print(printable(f"Backed up to {str(copy)!r}."))


for group in (app, state_app, deployment_app):
    for command in group.registered_commands:
        # Left to itself, typer cuts a summary off at the end of the line.
        command.short_help = (command.callback.__doc__ or "").partition("\n")[0]
