"""`identify` beside pysindy, with fixed settings and equal libraries: python benchmarks/identification.py"""

from papers.peers import fit_sindy
from timing import best_times

from stream_engine import identify
from stream_engine.numerics.systems import chaotic_orbit

THRESHOLD = 1e-5


def compare(ticks: int, degree: int) -> None:
    x = chaotic_orbit()[:ticks]
    times = best_times(
        {
            "ours": lambda: identify(x, lags=1, degree=degree, delta=THRESHOLD, epsilon=THRESHOLD),
            "pysindy": lambda: fit_sindy(x, degree, THRESHOLD),
        }
    )
    ratio = times["pysindy"] / times["ours"]
    print(f"{ticks:6,} ticks, degree {degree}: {times['ours'] * 1e3:5.1f} ms, {ratio:4.1f}× pysindy")


if __name__ == "__main__":
    for size in ((800, 2), (6000, 3), (12_000, 3), (12_000, 5)):
        compare(*size)
