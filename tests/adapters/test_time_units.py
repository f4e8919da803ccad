"""`--time-format ms` and `ms-since-midnight`."""

import pytest

from stream_engine import UsageError, forecasts

MIDNIGHT = "ms-since-midnight"


@pytest.mark.parametrize(
    ("name", "text", "time_format", "time"),
    [
        (
            "20240108_x_trade.csv",
            "34200250,1821,300\n34200251,1822,100\n",
            MIDNIGHT,
            "2024-01-08T14:30:00.25",
        ),
        ("x_2024-07-08.csv", "ms,p\n34200250,1.5\n34200251,2.5\n", MIDNIGHT, "2024-07-08T13:30:00.25"),
        (
            "20200101.csv",
            "date,time,p\n20240108,34200.25,1.5\n20240109,7,2.5\n",
            "s-since-midnight",
            "2024-01-08T14:30:00.25",
        ),
        ("x.csv", "date,ms,p\n45299,34200250,1.5\n45299,34200251,2.5\n", MIDNIGHT, "2024-01-08T14:30:00.25"),
        ("x.csv", "time,p\n34200250,1.5\n34200251,2.5\n", MIDNIGHT, 34200.25),
        ("20240108.csv", "time,p\n1500000000,1.5\n1500000001,2.5\n", "us", 1500),
        ("x.csv", "time,p\n1704724200250,1.5\n1704724200251,2.5\n", "ms", "2024-01-08T14:30:00.25"),
        ("x.jsonl", '{"time": 1500, "p": 1}\n{"time": 1600, "p": 2}\n', "ms", 1.5),
    ],
)
async def test_counts_are_read_in_their_unit(name, text, time_format, time, tmp_path):
    (path := tmp_path / name).write_text(text)
    first, _ = [r async for r in forecasts(path, time_format=time_format, timezone="America/New_York")]
    assert first.time.startswith(time) if isinstance(time, str) else first.time == time


async def test_a_unit_needs_numbers(tmp_path):
    (path := tmp_path / "x.csv").write_text("time,p\n2024-01-08 09:30,1.5\n2024-01-08 09:31,2.5\n")
    with pytest.raises(UsageError, match="column of numbers"):
        await anext(forecasts(path, time_format="ms"))
