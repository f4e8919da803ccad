"""Writes a small sample of each stored format: python tests/state/write_samples.py

Run it when a format's version rises, and keep the earlier samples, which every release must still read.
"""

import asyncio
import shutil
import sys
import tempfile
import zlib
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from support.runs import Feed, completed, running
from support.streams import engine_for, forecasts, sine_ticks

from stream_engine import Forecaster
from stream_engine.engine.keys import saved
from stream_engine.models import storage
from stream_engine.state import database, recording, upkeep

SAMPLES = Path(__file__).with_name("samples")
TICKS = sine_ticks(60, keys="ab")
WATCHED = {"alert": ("value > -100 within 1h", "anomaly", "silent"), "total": "1h"}


async def write(work):
    options = {"state": str(work / "state"), "record": str(work / "ticks")}
    await completed(TICKS[:80], 20, **options)
    async with running(Feed(TICKS[:100], 10), **options) as run:  # these stay in the journal
        await run.until(lambda: len(run.sink.records) == 20)
    shutil.rmtree(state := SAMPLES / f"state-{database.FORMAT}", ignore_errors=True)
    upkeep.back_up(work / "state", state)
    shutil.copy(work / "ticks", SAMPLES / f"recording-{recording.FORMAT}")
    forecaster = Forecaster(horizon=3)
    forecaster.update_many([tick["value"] for tick in TICKS[:100:2]])
    forecaster.save(SAMPLES / f"forecaster-{storage.FORMAT}")
    write_watched_key()


def write_watched_key():
    forecasts(TICKS[:100:2], engine := engine_for(**WATCHED))
    (SAMPLES / f"watched-key-{saved.FORMAT}").write_bytes(zlib.compress(dict(engine.changes())["a"]))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(write(Path(folder)))
