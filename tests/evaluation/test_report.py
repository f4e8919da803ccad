import json
import re
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from histories import backtest, minutes, noisy_wave, saved
from playwright.sync_api import expect
from scipy.signal import lfilter
from support.command import run

from stream_engine.evaluation.report import render
from stream_engine.evaluation.results import time_ahead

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
    assert page.locator("figure").count() == 9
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
    assert drawn.count("<figure") >= 5 or "No forecast could be scored" in drawn
    assert "nan" not in drawn
    assert "inf" not in drawn


def test_what_many_keys_leave_out_is_said(tmp_path, monkeypatch):
    monkeypatch.setattr("stream_engine.evaluation.report._TABLED", 55)
    path = saved(tmp_path, key=np.repeat([f"k{n}" for n in range(60)], 50), value=noisy_wave(3000))
    drawn = render(*backtest(path, "naive", key=("key",), horizon=101), ["history.csv"])
    counts = [drawn.count(part) for part in ('class="charts"', '<section id="c', 'class="badge')]
    assert counts == [50, 55, 60]
    assert "Of 60 series, the first 50 have charts, the first 55 have tables;" in drawn
    rows = drawn.partition("Each step ahead (")[2].partition("</table>")
    assert rows[0].startswith(f"{rows[0].count('<tr>') - 2} of 101 steps)")


@pytest.mark.parametrize(
    ("steps", "seconds", "text"),
    [
        (3, 0.1, "300ms"),
        (3, 1800, "1h 30m"),
        (30, 3600, "1d 6h"),
        (2, 7 * 86400, "14d"),
        (2, 91 * 86400, "6mo"),
    ],
)
def test_steps_are_spelt_as_time(steps, seconds, text):
    assert time_ahead(steps, seconds) == text


def test_months_are_steps_in_time_and_ticks_are_not(tmp_path):
    months = pd.date_range("2000-01-01", periods=100, freq="MS")
    (dated,) = backtest(saved(tmp_path, time=months, sales=noisy_wave(100)))[0].channels
    (plain,) = backtest(saved(tmp_path, sales=noisy_wave(100)))[0].channels
    assert (dated.ahead(12), plain.ahead(12)) == ("12mo", "12 steps")


def opened(page, path, *arguments):
    """Goes to a backtest's report, and gives its JSON."""
    report = path.with_suffix(".html")
    done = run("backtest", path, *arguments, "--report", report, "--json")
    assert done.returncode == 0, done.stderr
    page.goto(report.as_uri())
    return json.loads(done.stdout)


def hours(count):
    return pd.date_range("2026-05-01", periods=count, freq="h", tz="UTC")


def cut_off(page, selector):
    """The text of whatever reaches outside its section."""
    return page.eval_on_selector_all(
        selector,
        """all => all.filter(one => {
            const [own, room] = [one, one.closest('section')].map(each => each.getBoundingClientRect());
            return own.width && (own.left < room.left - 1 || own.right > room.right + 1);
        }).map(one => one.textContent)""",
    )


def test_it_can_be_read_on_a_phone_and_on_paper(tmp_path, page):
    columns = {"a_long_name_with_no_spaces_" * 3: 1000 * noisy_wave(900), "outdoors": noisy_wave(900, 1)}
    path = saved(tmp_path, time=hours(900), **columns)
    opened(page, path, "--input", "outdoors", "--alert", "> 3300")
    for width in (390, 720, 1024):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert cut_off(page, ".summary td, .badge, text, .legend span") == []
        for labels in page.eval_on_selector_all(
            "figure",
            """all => all.map(figure => [...figure.querySelectorAll('text[y="100%"]')]
                .map(label => label.getBoundingClientRect()).filter(box => box.width))""",
        ):
            assert len(labels) >= 2
            assert min(box["height"] for box in labels) >= 11
            assert all(one["right"] < other["left"] for one, other in pairwise(labels))

    page.set_viewport_size({"width": 700, "height": 1000})  # A4, within its margins
    page.emulate_media(media="print", color_scheme="dark")
    assert page.locator("table").count() == page.locator("table:visible").count() == 7
    assert cut_off(page, "th, td, text") == []
    expect(page.locator(".legend i").first).to_have_css("print-color-adjust", "exact")
    expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
    rules = "[...document.styleSheets[0].cssRules].filter(rule => rule instanceof CSSPageRule)"
    assert page.evaluate(f"{rules}.map(rule => rule.style.margin)") == ["12mm"]


def test_the_winner_is_marked_and_charted_and_the_input_is_named(tmp_path, page):
    valve = np.random.default_rng(0).normal(size=1500)
    path = saved(tmp_path, valve=valve, level=np.roll(valve, 1).cumsum())
    models = "--model", "naive", "--model", "auto", "--model", "kalman"
    (channel,) = opened(page, path, "--input", "valve", "--horizon", 1, *models)["channels"]
    assert channel["best"] == "auto"
    assert page.locator(".summary td:nth-child(2)").all_inner_texts() == [
        *("naive", "naive without valve", "auto best", "auto without valve", "kalman", "kalman without valve")
    ]
    assert re.fullmatch(
        r"auto beats the last value: .*\)\. It is the best of 3 models: "
        r"its error is [\d.]+% lower than \w+'s\. With valve, its error is [\d.]+% lower than without\.",
        page.inner_text("#c0 > p >> nth=0"),
    )
    covered = channel["models"][2]["overall"]["coverage"]
    assert f"covered: {covered:.1%}" in page.inner_text("#c0")
    weights = page.locator("figure:has-text('Leading method') .band").all_text_contents()
    assert set(weights) - {"naive"}


def test_a_slight_skill_and_a_great_one_look_different(tmp_path, page):
    moves = np.random.default_rng(0).normal(size=8000)
    path = saved(tmp_path, slight=lfilter([1], [1, -0.25], moves).cumsum(), great=noisy_wave(8000).cumsum())
    opened(page, path, "--horizon", 1)
    slight, great = page.locator(".summary .badge:first-child").all()
    assert (slight.inner_text(), great.inner_text()[:12]) == ("barely beats the last value", "easily beats")
    colour = "badge => getComputedStyle(badge).backgroundColor"
    assert slight.evaluate(colour) != great.evaluate(colour)
    short, long = (bar.bounding_box()["width"] for bar in page.locator(".bar i").all())
    assert long > 8 * short


def test_a_badge_does_not_rule_out_a_skill_that_the_history_leaves_open(tmp_path):
    found, traces = backtest(
        saved(tmp_path, walk=np.random.default_rng(0).normal(size=400).cumsum()), "naive"
    )
    assert "no better than the last value</span>" in render(found, traces, ["history.csv"])
    found.channels[0].models[0].overall.skill_interval = -0.5, 0.4
    assert "may or may not beat the last value</span>" in render(found, traces, ["history.csv"])


def test_a_wide_file_has_every_table_and_step_and_no_blank_chart(tmp_path, page):
    columns = {f"s{n}": noisy_wave(900, n) for n in range(30)}
    columns["s1"][300:] = columns["s2"][10:] = columns["s3"][:600] = np.nan
    opened(page, saved(tmp_path, time=minutes(900), **columns), "--horizon", 48, "--model", "naive")
    assert page.locator("section:has(figure) details:has-text('Each step ahead')").count() == 30
    times = page.locator("#c29 details >> nth=0").locator("td:nth-child(2)").all_text_contents()
    assert page.inner_text("h2 >> nth=0") == "Pooled over 30 channels"
    assert page.inner_text("#c0 figure:has-text('Leading method') .legend") == "last value 100%"
    assert times == [*(f"{step}m" for step in range(1, 49)), "-"]
    assert "Its last value is at 2026-03-01 04:59, with none in the 600 records" in page.inner_text("#c1")
    assert "No forecast could be scored" in page.inner_text("#c2")
    assert page.locator("figure:has-text(' forecasts'):not(:has(path.data))").count() == 0
    assert page.locator("figure:not(:has(path))").count() == 0
    assert page.locator("#c1 figure >> nth=0").locator("path.pale").count() >= 5


def test_baselines_calibration_and_alerts_are_on_the_local_clock(tmp_path, page):
    times, random = hours(2400), np.random.default_rng(0)
    wild = times.tz_convert("Asia/Tokyo").hour == 18
    load = 3 * np.sin(np.arange(2400) * np.pi / 12) + random.normal(0, 0.1, 2400)
    load[-480:] += wild[-480:] * random.choice([-2, 2], 480)
    load[600:648] += 20
    path = saved(tmp_path, time=times, load=load)
    found = opened(page, path, "--timezone", "Asia/Tokyo", "--alert", "load > 15", "--horizon", 1)
    (result,) = found["channels"][0]["models"]
    errors = [f"{result['overall'][name]:.4g}" for name in ("mae", "naive_mae", "seasonal_mae")]
    assert page.locator("dd").all_inner_texts() == errors
    assert page.inner_text("dt >> nth=2") == f"MAE of {result['season']}"

    for each in result["breaches"]:
        below = each["rate"] if each["quantile"] <= 0.5 else 1 - each["rate"]
        tip = f"1h ahead, {below:.1%} of values were below quantile {each['quantile']:g}"
        assert tip in page.text_content("figure:has-text('Calibration by quantile')")
    assert page.inner_text("figure:has-text('time of day') .legend").endswith("from 18:00")

    assert page.locator("#alerts td").all_inner_texts()[1] == "2026-05-26 09:00"
    firing, whole = (page.locator(f"path.{mark}").bounding_box() for mark in ("firing", "range"))
    assert (firing["x"] - whole["x"]) / whole["width"] == pytest.approx(0.25, abs=0.02)
    assert page.locator("path.limit").count() == 1
