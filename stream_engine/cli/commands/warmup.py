"""`stream-engine warmup`."""

import typer

app = typer.Typer()
