import numpy as np
import pytest
from histories import backtest, minutes, noisy_wave, saved
from support.command import run

from stream_engine.evaluation.report import render

MARKUP = "<img src=x onerror=alert(1)>$title\"'&amp;"


def test_the_page_works_offline_and_names_stay_text(tmp_path, page):
    values = np.concatenate([noisy_wave(1500), noisy_wave(1500, noise=2)])
    path = saved(tmp_path, "<b>.csv", time=minutes(3000), key=MARKUP, **{"</svg><u>heat": values})
    report = tmp_path / "report.html"
    done = run("backtest", path, "--key", "key", "--model", "auto", "--model", "naive", "--report", report)
    assert done.returncode == 0, done.stderr

    page.goto(report.as_uri())
    assert page.inner_text("h1") == "<b>.csv"
    assert page.inner_text("h2") == f"{MARKUP} / </svg><u>heat"
    assert page.locator("img, b, u, script").count() == 0
    badges = [f"{verdict} the value 24 steps earlier" for verdict in ("beats", "worse than")]
    assert page.locator(".badge").all_inner_texts() == badges
    for figure in page.locator("figure").all():
        assert any(mark.bounding_box()["width"] > 20 for mark in figure.locator(".line, .band").all())
    assert page.locator("figure").count() == 7
    change, whole = (page.locator(f"path.{mark}").bounding_box() for mark in ("change", "range"))
    assert (change["x"] - whole["x"]) / whole["width"] == pytest.approx(0.5, abs=0.03)
    page.click("text=Side by side")
    assert page.locator("details[open] tr").count() == 14
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_a_long_history_keeps_its_extremes_in_a_small_page(tmp_path):
    values = noisy_wave(200_000)
    values[123_456] = 99
    found, traces = backtest(saved(tmp_path, heat=values), "naive")
    trace = traces["history", "heat"]
    assert np.argmax(trace.highs) == 123_456 // trace.bucket_length
    assert trace.counts[:, 1].sum() / trace.counts[:, 0].sum() == found.channels[0].models[0].overall.coverage
    np.testing.assert_allclose(trace.points[:, 3], values[trace.points[:, 0].astype(int)])
    assert len(trace.points) < 1000
    assert len(render(found, traces, ["history.csv"])) < 100_000


@pytest.mark.parametrize("horizon", [1, 100])
@pytest.mark.parametrize(
    "values",
    [[1.0], [0.0] * 200, [1.0, *[np.nan] * 300], [1e99, -1e99, 1e308] * 80, 1e9 + 1e-3 * noisy_wave(200)],
)
def test_odd_histories_can_be_drawn(tmp_path, values, horizon):
    found, traces = backtest(saved(tmp_path, time=minutes(len(values)), heat=values), horizon=horizon)
    drawn = render(found, traces, ["history.csv"]).partition("<main>")[2]
    assert drawn.count("<figure") >= 5
    assert "nan" not in drawn
    assert "inf" not in drawn


def test_only_the_first_of_many_keys_have_charts(tmp_path):
    path = saved(tmp_path, key=np.repeat([f"k{n}" for n in range(40)], 50), value=noisy_wave(2000))
    drawn = render(*backtest(path, "naive", key=("key",)), ["history.csv"])
    assert (drawn.count("<section id="), drawn.count('class="badge')) == (24, 40)
    assert "Of 40 channels, the first 24 have charts." in drawn
