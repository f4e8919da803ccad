"""`stream-engine run`."""

from typing import Annotated

import typer

from ...engine.options import RunOptions
from ..arguments import with_options

app = typer.Typer()

_SOURCES = typer.Argument(
    metavar="SOURCE...",
    help="CSV, TSV, JSONL or Parquet files, a recording, - for standard input, mqtt[s]://HOST/FILTER, "
    "kafka://HOST/TOPIC, binance://BTCUSDT, coinbase://BTC-USD, kraken://BTC/USD or ws[s]://URL.",
)


@app.command(epilog="Each option is also a TOML key, and a variable such as STREAM_ENGINE_TIME_FORMAT.")
@with_options(RunOptions)
def run(options: RunOptions, sources: Annotated[list[str] | None, _SOURCES] = None) -> None:
    """Learn each series in SOURCE and publish a forecast for every tick."""
    from ..run import run_job

    run_job(sources or [], options)
