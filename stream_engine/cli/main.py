"""The `stream-engine` command. Each command imports what is heavy when it runs, to keep `--help` quick."""

import gc
import sys
from typing import Annotated

import typer

from ..errors import StreamEngineError, UsageError
from .commands import backtest, cluster, demo, explain, run, state, warmup
from .console import complain, set_up_console
from .footprint import spare_addresses

app = typer.Typer(
    help="Online forecasts with honest intervals for streams of numbers.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for module in (demo, run, backtest, explain, state, warmup, cluster):
    app.add_typer(module.app)
    for command in module.app.registered_commands:
        # Left to itself, typer cuts a summary off at the end of the line.
        command.short_help = (command.callback.__doc__ or "").partition("\n")[0]


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"stream-engine {version('rrc-stream-engine')}")
        raise typer.Exit


_VERSION = typer.Option("--version", callback=_print_version, help="Show the version and exit.")


@app.callback()
def _options(version: Annotated[bool, _VERSION] = False) -> None:
    pass


def main() -> None:
    set_up_console()
    spare_addresses()
    # Imports and records make millions of objects with no cycles, which the collector would keep scanning.
    gc.set_threshold(1_000_000)
    status = _status(sys.argv[1:] or ["--help"])
    gc.freeze()
    sys.exit(status)


def _status(arguments: list[str]) -> int:
    try:
        return app(arguments, prog_name="stream-engine", standalone_mode=False) or 0
    except typer.TyperException as error:
        complain(f"{error.format_message().rstrip('.')}. See --help.".replace("?.", "?"))
        return 2
    except StreamEngineError as error:
        complain(str(error))
        return 2 if isinstance(error, UsageError) else 1
