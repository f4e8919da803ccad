"""`stream-engine explain`."""

import typer

app = typer.Typer()
