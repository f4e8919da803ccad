"""`stream-engine cluster`."""

import typer

app = typer.Typer()
