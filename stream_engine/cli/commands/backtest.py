"""`stream-engine backtest`."""

import typer

app = typer.Typer()
