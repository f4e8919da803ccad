"""`stream-engine cluster`."""

from typing import Annotated

import typer

from ...engine.options import ClusterOptions
from ..arguments import with_options

app = typer.Typer()

_SOURCE = typer.Argument(
    metavar="SOURCE", help="kafka://HOST/TOPIC", envvar="STREAM_ENGINE_SOURCE", show_envvar=False
)


@app.command(epilog="Start it on as many machines as the topic has partitions, or fewer.")
@with_options(ClusterOptions)
def cluster(options: ClusterOptions, sources: Annotated[list[str] | None, _SOURCE] = None) -> None:
    """Be one of several workers that share the keys of a Kafka topic."""
    from ...cluster.job import work

    work(sources or [], options)
