"""Draws docs/figures/live-page.png: a real run on made-up sensors, seen through Chromium.

python benchmarks/live_page.py
"""

import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

FIGURE = Path(__file__).parents[1] / "docs" / "figures" / "live-page.png"
HOURS = 40 * 24
SETTINGS = """
horizon = 24
quantile = [0.25, 0.75]

[[keys]]
match = "house/power"
total = "day"

[[alerts]]
rule = "used > 95 within 14d"
match = "nas/*"

[[alerts]]
rule = "kWh > 3 within 1d"
match = "house/power"
"""


def ticks() -> Iterator[dict[str, object]]:
    random, now = np.random.default_rng(0), int(time.time()) // 3600 * 3600
    times = now - 3600 * np.arange(HOURS)[::-1]
    hours = times / 3600 % 24
    day = np.sin((hours - 9) * np.pi / 12)
    morning, evening = (np.exp(-(((hours - peak) / 2.5) ** 2)) for peak in (7.5, 19))
    series = {
        ("house/power", "kWh"): (0.3 + 0.7 * morning + 1.2 * evening) * random.lognormal(0, 0.15, HOURS),
        ("house/kitchen", "temperature"): 20 + 1.5 * day + random.normal(0, 0.3, HOURS),
        ("house/cellar", "humidity"): (60 - 2 * day + random.normal(0, 0.6, HOURS))[:-6],
        ("garden/air", "temperature"): 8 + 4 * day + random.normal(0, 0.3, HOURS).cumsum(),
        ("grid/price", "price"): 90 + random.normal(0, 1, HOURS).cumsum(),
        ("nas/disk", "used"): 60 + random.gamma(2, 0.015, HOURS).cumsum(),
    }
    for (key, channel), values in series.items():
        for stamp, value in zip(times.astype("M8[s]"), values.round(3).tolist(), strict=False):
            yield {"key": key, "time": f"{stamp}Z", channel: value}


@contextmanager
def running() -> Iterator[str]:
    """The address of the page."""
    with tempfile.NamedTemporaryFile("w", suffix=".toml") as settings:
        print(SETTINGS, file=settings, flush=True)
        command = [str(Path(sys.executable).with_name("stream-engine")), "run", "-", "--no-state"]
        command += ["--config", settings.name, "--http", "0"]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=subprocess.DEVNULL, stderr=pipe, text=True) as run:
            assert run.stdin
            assert run.stderr
            address = next(filter(None, (re.search(r"page is at (\S+)", line) for line in run.stderr)))[1]
            print(*map(json.dumps, ticks()), sep="\n", file=run.stdin, flush=True)
            yield address


def main() -> None:
    with running() as address, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1200, "height": 820}, timezone_id="UTC")
        page.set_default_timeout(300_000)
        page.goto(f"{address}#key=house/power")
        for ready in ("#urgent :text('silent for')", "#urgent :text('should pass')", "#weights span"):
            page.wait_for_selector(ready)
        page.screenshot(path=FIGURE)


if __name__ == "__main__":
    main()
