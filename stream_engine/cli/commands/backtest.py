"""`stream-engine backtest`."""

from pathlib import Path
from typing import Annotated

import typer

from ...engine.options import BacktestOptions
from ...models.settings import MODELS
from ..arguments import option, with_options

app = typer.Typer()

_FILES = typer.Argument(metavar="FILE...", help="CSV, TSV, JSONL or Parquet files, or a recording.")
_MODEL = option("model", "NAME", f"One of {', '.join(MODELS)}, or river:MODEL. Repeat it to compare several.")
_JSON = option("json", "", "Print the results as JSON.")
_REPORT = option("report", "FILE.html", "Also write a page of charts, which works offline.")


@app.command()
@with_options(BacktestOptions)
def backtest(
    options: BacktestOptions,
    sources: Annotated[list[str] | None, _FILES] = None,
    model: Annotated[list[str] | None, _MODEL] = None,
    json: Annotated[bool, _JSON] = False,
    report: Annotated[Path | None, _REPORT] = None,
) -> None:
    """Replay FILE, score every forecast, and say whether they beat the last value."""
    from ..backtest import run_backtest

    run_backtest(sources or [], options, model or [], json, report)
