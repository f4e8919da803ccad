"""`stream-engine demo`."""

from typing import Annotated, Any

import typer
from typer.core import TyperCommand

app = typer.Typer()

_PORT = "8080"
_HTTP = typer.Option(
    metavar="[[HOST:]PORT]", help=f"Play slowly on a live page, until Ctrl-C; by default on port {_PORT}."
)


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        # typer has no option whose value may be left out.
        return super().parse_args(ctx, [*args, _PORT] if args[-1:] == ["--http"] else args)


@app.command(cls=_Command)
def demo(http: Annotated[str | None, _HTTP] = None) -> None:
    """Forecast a chaotic system, a sensor and a share price, with no broker or network."""
    from ..demo import run_demo

    run_demo(http)
