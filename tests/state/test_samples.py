"""What earlier releases stored is still read. The models may have changed since, so forecasts may differ."""

import shutil
import zlib

import pytest
from support.command import records_in, run
from support.runs import completed
from support.streams import engine_for, forecasts
from write_samples import SAMPLES, TICKS, WATCHED

from stream_engine import Forecaster
from stream_engine.engine.keys import saved
from stream_engine.models import storage
from stream_engine.state import database, recording


def facts(records):
    return [(r["key"], r["seq"], r["time"], r["channels"]["value"]["observed"]) for r in records]


FACTS = [(tick["key"], i // 2 + 1, tick["time"], tick["value"]) for i, tick in enumerate(TICKS)]


@pytest.mark.parametrize("version", range(1, database.FORMAT + 1))
async def test_state(version):
    shutil.copytree(SAMPLES / f"state-{version}", "state")
    records = await completed(TICKS, state="state")
    assert facts(records) == FACTS[80:]
    assert records[0]["ready"]


@pytest.mark.parametrize("version", range(1, recording.FORMAT + 1))
def test_recording(version):
    assert facts(records_in(run("run", SAMPLES / f"recording-{version}").stdout)) == FACTS[:100]


@pytest.mark.parametrize("version", range(1, storage.FORMAT + 1))
def test_forecaster(version):
    forecaster = Forecaster.load(SAMPLES / f"forecaster-{version}")
    assert forecaster.explain().ticks == 50
    assert forecaster.update(TICKS[100]["value"]).value[0] == pytest.approx(TICKS[102]["value"], abs=0.3)


@pytest.mark.parametrize("version", range(3, saved.FORMAT + 1))
def test_key_with_alerts_and_totals(version):
    stored = zlib.decompress((SAMPLES / f"watched-key-{version}").read_bytes())
    engine = engine_for({"a": stored}.get, **WATCHED)
    (record,) = forecasts(TICKS[100:101], engine)
    assert (record["seq"], engine.take_events()) == (51, [])  # the limit holds, and had fired
    assert record["channels"]["value"]["totals"][1]["value"] is not None
