import asyncio

import pytest
from rich.console import Console
from support.streams import batches_of, engine_for, processed

from stream_engine.cli.display import LatestForecasts

PUMP = "plant/rotterdam-north/line-12/pump-1234"


def shown(key, width):
    """The words of the table's heading, and of its one row."""
    latest, engine, console = LatestForecasts(12), engine_for(model="naive"), Console(width=width)
    for batch in batches_of([{"key": key, "pressure": -0.1234567 * (1 + row % 3)} for row in range(50)]):
        asyncio.run(latest.write(processed(engine, batch)))
    with console.capture() as capture:
        console.print(latest.table(10, width))
    _, heading, _, row, _ = capture.get().splitlines()
    assert "…" not in row
    return heading.split(), row.split()


def test_a_wide_terminal_has_every_column():
    heading, row = shown(PUMP, 140)
    assert (heading[2], row[0], row[-1]) == ("seq", PUMP, "naive")


@pytest.mark.parametrize(("key", "name"), [("nas/disk", "nas/disk"), (PUMP, "12/pump-1234")])
def test_a_narrow_terminal_keeps_the_names_and_the_forecast(key, name):
    heading, row = shown(key, 80)
    assert row[0].endswith(name)
    assert row[1] == "pressure"
    assert {"now", "12", "interval", "skill"} <= set(heading)
