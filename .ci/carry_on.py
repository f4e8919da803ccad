"""Whether what one machine has learnt carries on at another: carry_on.py write|check FOLDER

`write` leaves a saved forecaster and a state directory, with the forecasts that it goes on to make from each.
`check`, on the other machine, goes on from the same two, and compares.
"""

import json
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

from stream_engine import Forecaster

LEARNT, NOISE = 1000, 0.1
TOLERANCE = NOISE / 100
HOURS = np.arange(LEARNT + 200)
VALUES = (20 + np.sin(2 * np.pi * HOURS / 24) + np.random.default_rng(0).normal(0, NOISE, len(HOURS))).round(
    3
)
FIELDS = ("lower", "value", "upper")


def run(part, state):
    path = Path(f"{state}.csv")
    rows = zip(np.datetime64("2025-03-01T00:00") + 60 * HOURS[part], VALUES[part], strict=True)
    path.write_text("time,x\n" + "".join(f"{time},{x}\n" for time, x in rows))
    command = [sys.executable, "-c", "from stream_engine.cli.main import main; raise SystemExit(main())"]
    done = subprocess.run(
        [*command, "run", path, "--name", "room", "--state", state], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "rebuilt" not in done.stderr, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def from_forecaster():
    forecaster = Forecaster.load("forecaster")
    assert not forecaster.rebuilt
    return [[getattr(made, field) for field in FIELDS] for made in map(forecaster.update, VALUES[LEARNT:])]


def from_state():
    shutil.rmtree("copy", ignore_errors=True)
    records = run(slice(LEARNT, None), shutil.copytree("state", "copy"))
    assert [record["seq"] for record in records] == list(HOURS[LEARNT:] + 1)
    return [[record["channels"]["x"][field] for field in FIELDS] for record in records]


def write():
    forecaster = Forecaster()
    forecaster.update_many(VALUES[:LEARNT])
    forecaster.save("forecaster")
    run(slice(LEARNT), "state")
    np.savez("expected", machine=platform.machine(), forecaster=from_forecaster(), state=from_state())


def check():
    with np.load("expected.npz") as expected:
        for name, carry_on in (("forecaster", from_forecaster), ("state", from_state)):
            gap = np.abs(np.array(carry_on()) - expected[name]).max()
            print(f"A {name} from {expected['machine']} carries on within {gap:.1e} on {platform.machine()}.")
            assert gap < TOLERANCE


if __name__ == "__main__":
    os.chdir(sys.argv[2])
    {"write": write, "check": check}[sys.argv[1]]()
