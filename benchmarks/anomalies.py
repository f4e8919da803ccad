"""The rule `anomaly`, scored as the Numenta Anomaly Benchmark does: python benchmarks/anomalies.py [FOLDER]

With no folder, it is scored on made-up streams. A folder is a checkout of that benchmark, or holds CSV files
of `timestamp,value` and one `*windows.csv` of `file,start,end`. `--plot FILE` draws what was found.
"""

import argparse
import json
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from anomalous_streams import KINDS, Stream, stream

from stream_engine.engine.batch import Batch, Ticks
from stream_engine.engine.core import Engine
from stream_engine.engine.options import EngineOptions
from stream_engine.engine.plan import make_plan

SEEDS = range(1000, 1020)  # none of which was used in development
FALSE_ALARM = 0.11  # its cost in the standard profile, where a miss costs 1


def detections(series: Stream) -> list[int]:
    """The ticks of the `firing` events."""
    engine, times = Engine(make_plan(EngineOptions(alert=("anomaly",)))), series.seconds.astype("M8[s]")
    ticks = Ticks("key", np.arange(len(times)), times.astype("M8[ns]"), series.values[:, None], ("value",))
    made = [records for part in engine.process(Batch([ticks], end=True)) for records in part]
    tick_of = {
        seq: int(tick) for records in made for seq, tick in zip(records.seqs, records.positions, strict=True)
    }
    return [tick_of[event.seq] for event in engine.take_events() if event.status == "firing"]


def _worth(place: float) -> float:
    """Of a detection this many windows' lengths after a window's end."""
    return -1.0 if place > 3 else 2 / (1 + math.exp(5 * place)) - 1


def tally(series: Stream, found: list[int]) -> np.ndarray:
    """Points above those of never firing, windows, windows hit, and false alarms.

    Only a window's first detection counts, and the earlier the more. The first 15% of the ticks, or 750,
    are not scored.
    """
    probation = min(int(0.15 * len(series.values)), 750)
    windows = sorted(window for window in series.windows if window[1] >= probation)
    hits, points, false = {}, 0.0, 0
    for tick in (tick for tick in found if tick >= probation):
        first, last = max((window for window in windows if window[0] <= tick), default=(0, -1))
        if tick <= last:
            hits.setdefault(first, _worth((tick - last - 1) / (last - first + 1)) / _worth(-1))
        else:
            false += 1
            points += FALSE_ALARM * (_worth((tick - last) / max(last - first, 1)) if last >= 0 else -1)
    return np.array([points + sum(hits.values()) + len(hits), len(windows), len(hits), false])


def labelled(folder: Path) -> Iterator[Stream]:
    if (labels := folder / "labels" / "combined_windows.json").exists():
        spans = {folder / "data" / name: each for name, each in json.loads(labels.read_text()).items()}
    else:
        tables = [pd.read_csv(path) for path in folder.glob("*windows.csv")]
        if not tables:
            raise SystemExit(f"{folder} has neither labels/combined_windows.json nor a *windows.csv")
        spans = {folder / name: rows[["start", "end"]].values for name, rows in tables[0].groupby("file")}
    for path, each in spans.items():
        table = pd.read_csv(path, parse_dates=["timestamp"])
        inside = [np.flatnonzero(table.timestamp.between(start, end)) for start, end in each]
        seconds = table.timestamp.to_numpy("M8[s]").astype(float)
        yield Stream(
            path.stem, seconds, table.value.to_numpy(float), [(rows[0], rows[-1]) for rows in inside]
        )


def row(name: str, total: np.ndarray) -> str:
    points, windows, hits, false = total[:4]
    score = f"{50 * points / windows:.0f}" if windows else ""
    return f"| {name} | {score} | {hits:.0f} of {windows:.0f} | {false:.0f} |"


def plot(streams: list[Stream], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((14, 1.6 * len(streams)), layout="tight")
    for series, (axes,) in zip(streams, figure.subplots(len(streams), squeeze=False), strict=True):
        axes.plot(series.values, linewidth=0.4)
        axes.set_title(", ".join((series.name, *series.faults)), fontsize=9)
        for window in series.windows:
            axes.axvspan(*window, color="gold", alpha=0.3)
        for tick in detections(series):
            axes.axvline(tick, color="red", linewidth=0.8)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    heading, totals = "| series | score | found | false alarms |", []
    if arguments.folder:
        shown = list(labelled(arguments.folder))
        print(heading + "\n" + "| --- " * 4 + "|")
        for series in shown:
            totals.append(tally(series, detections(series)))
            print(row(series.name, totals[-1]))
        print(row("all", sum(totals)))
    else:
        shown = [stream(kind, SEEDS[0], 2) for kind in KINDS]
        print(heading + " alerts in 10,000 clean ticks |\n" + "| --- " * 5 + "|")
        for kind in KINDS:
            faulty = [stream(kind, seed, 2 + seed % 2) for seed in SEEDS]
            clean = [stream(kind, 2 * seed, 0) for seed in SEEDS[:10]]
            alerts, ticks = (
                sum(len(detections(each)) for each in clean),
                sum(len(each.values) for each in clean),
            )
            totals.append(np.append(sum(tally(each, detections(each)) for each in faulty), [alerts, ticks]))
            print(row(kind, totals[-1]), f"{1e4 * alerts / ticks:.1f} |")
        total = sum(totals)
        print(row("all", total), f"{1e4 * total[4] / total[5]:.1f} |")
    if arguments.plot:
        plot(shown, arguments.plot)


if __name__ == "__main__":
    main()
