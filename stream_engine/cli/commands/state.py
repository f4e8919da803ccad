"""`stream-engine state`."""

import typer

app = typer.Typer()
