"""`stream-engine warmup`."""

import typer

app = typer.Typer()


@app.command()
def warmup() -> None:
    """Compile every kernel and all bytecode now, for an image build or a first boot."""
    from ..warmup import warm_up

    warm_up()
