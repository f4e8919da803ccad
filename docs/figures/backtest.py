"""Draws backtest.png: the report for a made-up room, as Chromium shows it.

python docs/figures/backtest.py
"""

import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from playwright.sync_api import sync_playwright
from scipy.signal import lfilter

HOURS = 2400
OPTIONS = ["--input", "outdoors", "--model", "auto", "--model", "kalman", "--alert", "room > 23.5 within 6h"]


def house() -> pd.DataFrame:
    """A room that is heated by day, and follows the weather."""
    random, hours = np.random.default_rng(0), np.arange(HOURS) % 24
    weather = lfilter([1], [1, -0.97], random.normal(0, 0.7, HOURS))
    outdoors = 6 + 4 * np.sin((hours - 9) * np.pi / 12) + weather
    heat = 0.75 * ((hours >= 6) & (hours < 22)) + 0.1 * np.roll(outdoors, 1) + random.normal(0, 0.08, HOURS)
    room = 17 + lfilter([1], [1, -0.7], heat)
    times = pd.date_range("2026-01-05", periods=HOURS, freq="h")
    return pd.DataFrame({"time": times, "room": room.round(2), "outdoors": outdoors.round(2)})


def main() -> None:
    with TemporaryDirectory() as folder, sync_playwright() as playwright:
        history, report = Path(folder, "house.csv"), Path(folder, "house.html")
        house().to_csv(history, index=False)
        command = Path(sys.executable).with_name("stream-engine")
        subprocess.run([command, "backtest", history, *OPTIONS, "--report", report], check=True)
        with playwright.chromium.launch(executable_path=shutil.which("chromium")) as browser:
            page = browser.new_page(viewport={"width": 1240, "height": 900})
            page.goto(report.as_uri())
            page.screenshot(path=Path(__file__).with_suffix(".png"), full_page=True)


if __name__ == "__main__":
    main()
