"""The `stream-engine` command: sets the process up, runs a command, and turns errors into exit codes."""

import gc
import os
import sys

import typer

from ..errors import StreamEngineError, UsageError
from .commands import app
from .console import complain, set_up_console
from .footprint import spare_addresses


def main() -> None:
    set_up_console()
    spare_addresses()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # no kernel uses them, and each spins as it starts
    # Imports and records make millions of objects with no cycles, which the collector would keep scanning.
    # This and the `freeze` save a quarter of a short run's time, by benchmarks/footprint.py.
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
