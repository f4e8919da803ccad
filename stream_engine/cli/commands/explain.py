"""`stream-engine explain`."""

from typing import Annotated

import typer

from ...engine.options import ExplainOptions
from ..arguments import with_options

app = typer.Typer()

_SOURCES = typer.Argument(
    metavar="FILE_OR_STATE_DIR...",
    help="Data files or a recording to learn from, a saved Forecaster, or a state directory.",
)


@app.command()
@with_options(ExplainOptions)
def explain(options: ExplainOptions, sources: Annotated[list[str] | None, _SOURCES] = None) -> None:
    """Show each key's mix of models, its sparse equations and its factors."""
    from ..explain import explain_job

    explain_job(sources or [], options)
