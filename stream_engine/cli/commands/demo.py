"""`stream-engine demo`."""

import typer

app = typer.Typer()


@app.command()
def demo() -> None:
    """Forecast a chaotic system, a sensor and a share price, with no broker or network."""
    from ..demo import run_demo

    run_demo()
