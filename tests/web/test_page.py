"""The live page in Chromium. The `page` fixture fails on an error, a dialog or a request to elsewhere."""

import math
import random
import re
import signal
import time
from datetime import UTC, datetime
from itertools import accumulate
from urllib.parse import quote
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect
from support.browser import PATIENCE, chromium, guarded_page
from support.command import finish, wait_until
from support.served import served
from support.streams import json_lines, save

expect.set_options(timeout=PATIENCE)

MARKUP = "<img src=x onerror=alert(1)></a><script>alert(2)</script> &amp; #?%/.."
KITCHEN = "haus/Erdgeschoss/Küche"
ZONE = "Asia/Kathmandu"  # 5:45 ahead of UTC
PHONE = {"viewport": {"width": 390, "height": 844}, "has_touch": True}
STEP, HOUR = 600, 3600
SETTINGS = """
[[keys]]
match = "haus/*"
quantile = [0.01, 0.25, 0.75]
total = "1h"

[[keys]]
match = "bars"
every = "10m"

[[alerts]]
rule = "level > 95 within 6h"
match = "tank"

[[alerts]]
rule = "silent 1s"
match = "window"
"""


def readings(key, end, count=200, gap=(), **channels):
    """Every `STEP` until `end`, by default of a noisy wave. Each channel is a function of the row."""
    noise = random.Random(0)
    channels = channels or {"value": lambda row: 20 + math.sin(row / 4) + noise.gauss(0, 0.05)}
    return [
        {"key": key, "time": datetime.fromtimestamp(end - STEP * (count - 1 - row), UTC).isoformat()}
        | {name: round(value(row), 4) for name, value in channels.items()}
        for row in range(count)
        if row not in gap
    ]


def local(seconds):
    return f"{datetime.fromtimestamp(seconds, ZoneInfo(ZONE)):%H:%M}"


def number(text):
    return float(text.replace(",", ""))


def open_key(page, server, key):
    page.goto(f"{server.url}#key={key}")
    expect(page.locator("#key")).to_have_text(key)


def row_of(page, key):
    return page.locator("#keys a", has=page.get_by_text(key, exact=True))


def strokes(page, name):
    """The horizontal place of each point, for each unbroken part of a line."""
    parts = page.get_attribute(f"path.{name}", "d").split("M")[1:]
    return [[float(x) for x in re.findall(r"([\d.]+),", part)] for part in parts]


@pytest.fixture(scope="module")
def browser():
    with chromium() as shared:
        yield shared


@pytest.fixture
def page(browser):
    with guarded_page(browser, timezone_id=ZONE) as page:
        yield page


@pytest.fixture
def phone(browser):
    with guarded_page(browser, timezone_id=ZONE, **PHONE) as page:
        yield page


@pytest.fixture
def server():
    with served("run", "-", "--no-state", "--model", "kalman") as running:
        yield running


@pytest.fixture(scope="module")
def house(tmp_path_factory):
    """One run with a key of each kind, whose latest readings are at `now`."""
    settings = save(tmp_path_factory.mktemp("house"), SETTINGS, "run.toml")
    with served("run", "-", "--no-state", "--config", settings) as running:
        now = running.now = int(time.time()) // 60 * 60 - 60
        noise = random.Random(1)
        ticks = [
            *readings(KITCHEN, now, 400),
            *readings("cellar", now - 6 * HOUR),
            *readings("gap", now, gap=range(170, 188)),
            *readings("bars", now, gap=range(180, 186)),
            *readings("tank", now, level=lambda row: 74.5 + row / 10 + noise.gauss(0, 0.02)),
            *readings("wilder", now, 120, value=lambda row: 1.25**row * (-1) ** noise.getrandbits(1)),
            *readings("flat", now, value=lambda _: 7),
            *readings(
                "plug", now, power=lambda row: math.sin(row / 4) + noise.gauss(0, 0.05), volts=lambda _: 230
            ),
            *readings("battery", now, value=lambda row: 100 - row // 150),
            *readings("window", now - 20 * 60, 3),
            *readings("young", now, 3),
        ]
        running.process.stdin.write(json_lines(ticks))
        running.process.stdin.flush()
        wait_until(lambda: running.get("/forecasts/young").status == 200)
        yield running


def test_the_first_screen_says_what_is_wrong_or_about_to_be(house, phone):
    phone.goto(house.url)
    expect(phone.locator("#headline")).to_contain_text("2 alerts firing · 1 key silent")
    urgent = phone.locator("#urgent a")
    expect(urgent.nth(0)).to_have_text(re.compile(r"window silent for \d\d\smin"))
    expect(urgent.nth(1)).to_have_text(re.compile(r"tank level should pass 95 in about [4-7]\d\smin"))
    expect(urgent.nth(2)).to_have_text("cellar silent for 6 h")
    expect(urgent.nth(2)).to_be_in_viewport()
    expect(phone.locator("#health")).to_have_text("needs attention")
    expect(row_of(phone, KITCHEN).locator(".verdict")).to_have_text("easily beats the last value")
    expect(row_of(phone, "young").locator(".verdict")).to_have_text("still learning")


def test_the_soonest_crossing_comes_first_and_is_timed_from_now(page):
    def filling(key, age, hours_left):
        noise, top = random.Random(0), 95 - 0.6 * hours_left
        return readings(
            key, time.time() - age, level=lambda row: top - (199 - row) / 10 + noise.gauss(0, 0.02)
        )

    with served("run", "-", "--no-state", "--alert", "level > 95 within 12h") as server:
        server.send([*filling("a", 0, 8), *filling("b", 20 * 60, 1.5), *filling("c", 6 * HOUR, 3)])
        page.goto(server.url)
        expect(page.locator("#urgent a")).to_have_text(
            [
                "c level should have passed 95 by now; silent for 6 h",
                re.compile(r"b level should pass 95 in about [67]\d\smin"),
                "a level should pass 95 in about 8 h",
            ]
        )
        expect(page.locator("#keys .name")).to_have_text(["c", "b", "a"])
        page.goto("about:blank")


def test_a_sensor_whose_last_reading_is_old_is_silent(house, page):
    open_key(page, house, "cellar")
    expect(row_of(page, "cellar").locator(".verdict")).to_have_text("silent for 6 h")
    expect(page.locator("#verdict")).to_have_text("silent for 6 h")
    expect(page.locator("#seen")).to_contain_text(local(house.now - 6 * HOUR))
    expect(page.locator("#figures")).to_have_css("filter", "grayscale(1)")


def test_filled_bars_are_not_drawn_as_observed(house, page):
    open_key(page, house, "bars")
    (before, after), (filled, *_) = strokes(page, "observed"), strokes(page, "filled")
    assert (filled[0], filled[-1], len(filled)) == (before[-1], after[0], 6 + 2)
    expect(page.locator("#legend")).to_contain_text("filled in")


def test_missing_hours_are_a_gap_of_their_length(house, page):
    open_key(page, house, "gap")
    before, after = strokes(page, "observed")
    assert len(after) == 12
    assert (after[0] - before[-1]) / (after[1] - after[0]) == pytest.approx(19)


def test_any_step_can_be_read_in_local_time_by_hover_tap_or_table(house, page, phone):
    forecast = house.json("/history?key=gap")["record"]["channels"]["value"]
    expected = pytest.approx([forecast[name][4] for name in ("value", "lower", "upper")], abs=0.006)
    for screen, act in ((page, page.hover), (phone, phone.tap)):
        open_key(screen, house, "gap")
        expect(screen.locator("#weights")).not_to_be_empty()
        x = float(screen.get_attribute("polyline.forecast", "points").split()[5].split(",")[0])
        act("#chart", position={"x": x, "y": 100})
        expect(screen.locator("#readout b")).to_contain_text(local(house.now + 5 * STEP))
        assert [*map(number, re.findall(r"\d+\.\d+", screen.inner_text("#readout")))] == expected
    page.click("#steps summary")
    expect(page.locator("#table tr")).to_have_count(1 + 12)
    when, *figures = page.locator("#table tr").nth(5).locator("td").all_inner_texts()
    assert when.endswith(local(house.now + 5 * STEP))
    assert [*map(number, figures)] == expected


def test_a_date_is_the_same_day_west_of_greenwich(browser, server):
    server.send([{"key": "shop", "time": f"2020-03-{day:02}", "sales": day % 7} for day in range(1, 21)])
    with guarded_page(browser, timezone_id="America/New_York") as page:
        open_key(page, server, "shop")
        expect(page.locator("#seen")).to_have_text("20 Mar 2020")
        expect(page.locator("#ahead")).to_have_text("forecast for 1 Apr 2020")
        label = page.locator("text.time").first
        (days,) = strokes(page, "observed")
        assert float(label.get_attribute("x")) == pytest.approx(
            days[int(label.text_content().split()[0]) - 1]
        )


def test_quantiles_make_a_fan_and_totals_are_given(house, page):
    open_key(page, house, KITCHEN)
    expect(page.locator("#legend")).to_contain_text("90% interval50% intervalq0.01")
    outer, inner = (band.bounding_box() for band in page.locator("polygon.fan").all())
    assert outer["height"] > inner["height"]
    total = house.json(f"/forecasts/{quote(KITCHEN)}")["channels"]["value"]["totals"][1]
    shown = page.locator(".total").last
    expect(shown.locator("dt")).to_contain_text(local(datetime.fromisoformat(total["end"]).timestamp()))
    figures = [*map(number, re.findall(r"[\d.]+", shown.locator("dd").inner_text()))]
    assert figures == pytest.approx([total[name] for name in ("value", "lower", "upper")], abs=0.06)


def test_a_limit_is_drawn_with_its_expected_crossing(house, page):
    open_key(page, house, "tank")
    (alert,) = house.json("/forecasts/tank")["alerts"]
    expected = datetime.fromisoformat(alert["expected"]).timestamp()
    expect(page.locator("text.limit")).to_have_text(re.compile(f"limit 95, expected .*{local(expected)}"))
    expect(page.locator("#alerts")).to_contain_text("level > 95 within 6h firing")
    *_, previous, latest = strokes(page, "observed")[0]
    steps = (float(page.get_attribute("circle.crossing", "cx")) - latest) / (latest - previous)
    assert steps == pytest.approx((expected - house.now) / STEP, abs=0.01)


def test_skill_is_a_percentage_and_coverage_far_from_its_aim_is_flagged(house, page):
    keys = {status["key"]: status for status in house.json("/keys")["keys"]}
    (skill,), (coverage,) = keys["gap"]["skill"], keys["wilder"]["coverage"]
    open_key(page, house, "wilder")
    expect(row_of(page, "gap").locator(".skill")).to_have_text(f"{skill:+.1%}")
    expect(row_of(page, "gap").locator(".coverage")).to_have_text(re.compile(r"^\d+%$"))
    expect(row_of(page, "wilder").locator(".coverage")).to_have_text(f"{coverage:.0%} low")
    expect(page.locator("#verdict")).to_contain_text("interval too narrow")
    expect(page.locator("#level")).to_have_text("too low: aim 90%")
    expect(page.locator("#headline")).to_contain_text("with too narrow an interval")


def test_a_channel_that_does_not_change_is_no_fault_and_lowers_no_score(house, page):
    open_key(page, house, "flat")
    expect(page.locator("#verdict")).to_have_text("not changing")
    expect(page.locator("#level")).to_have_text("aim 90%")
    skill, _ = house.json("/history?key=plug")["skill"]
    expect(row_of(page, "plug").locator(".skill")).to_have_text(f"{skill:+.1%}")
    for key in ("flat", "plug", "battery"):
        expect(row_of(page, key).locator(".coverage")).to_have_text(re.compile(r"^\d+%$"))


def test_ignoring_spikes_is_not_called_beating_the_last_value(page):
    chance = random.Random(0)
    with served("run", "-", "--no-state") as running:
        ticks = readings("door", int(time.time()), 1000, value=lambda _: int(chance.random() < 0.05))
        running.process.stdin.write(json_lines(ticks))
        running.process.stdin.flush()
        wait_until(lambda: running.get("/forecasts/door").status == 200)
        open_key(page, running, "door")
        expect(row_of(page, "door").locator(".verdict")).to_have_text("only ignores spikes")
        expect(page.locator("#beats")).to_have_text("only ignores spikes")


def test_the_filter_takes_words_in_any_order_and_without_accents(house, page):
    page.goto(house.url)
    for words in ("kuche", "küche erd", "KU\u0308CHE "):
        page.fill("#filter", "attic")
        expect(page.locator("#unmatched")).to_have_text("No key matches “attic”.")
        page.fill("#filter", words)
        expect(page.locator("#keys .name")).to_have_text([KITCHEN])
        expect(page.locator("#unmatched")).to_be_hidden()


def test_a_stopped_engine_gives_no_answer_and_grey_figures(house, page):
    open_key(page, house, "gap")
    house.process.send_signal(signal.SIGSTOP)
    try:
        expect(page.locator("#health")).to_have_text("no answer")
        expect(page.locator("main")).to_have_css("filter", "grayscale(1)")
    finally:
        house.process.send_signal(signal.SIGCONT)
    expect(page.locator("main")).to_have_css("filter", "none")


@pytest.mark.parametrize("bars", [(), ("--every", "10m")])
def test_a_bookmark_shows_its_channel_history_and_forecast_after_a_restart(page, tmp_path, bars):
    command = ("run", "-", "--state", tmp_path, "--model", "kalman", *bars)
    ticks = readings("room", 1_700_000_400, 80, range(50, 68), a=math.sin, b=lambda row: 50 + row % 7)
    with served(*command) as first:
        first.process.stdin.write(json_lines(ticks))
        first.process.stdin.flush()
        wait_until(lambda: first.json("/healthz")["ticks"] == len(ticks) and first.json("/forecasts"))
        before = first.json("/history?key=room")
        finish(first.process)
    with served(*command) as second:
        page.goto(f"{second.url}#key=room&channel=b")
        expect(page.locator("#channel")).to_have_value("b")
        expect(page.locator("#weights")).not_to_be_empty()
        after = second.json("/history?key=room")
        for name in ("record", "observed", "times", "filled"):
            assert after[name] == before[name]
        assert sum(map(len, strokes(page, "observed"))) > 25
        value = before["record"]["channels"]["b"]["value"][-1]
        assert number(page.inner_text("#value")) == pytest.approx(value, abs=0.06)
        page.select_option("#channel", "a")
        expect(page).to_have_url(f"{second.url}/#key=room&channel=a")
        page.goto("about:blank")


def test_an_empty_page_says_what_it_is_waiting_for(page):
    with served("run", "-", "--no-state", "--every", "1d") as server:
        page.goto(server.url)
        expect(page.locator("#waiting")).to_have_text("Waiting for the first tick…")
        server.process.stdin.write(json_lines([{"key": "a", "value": 1}]))
        server.process.stdin.flush()
        expect(page.locator("#waiting")).to_contain_text("when the first bar ends")
        page.goto("about:blank")


def test_an_axis_of_steps_has_a_scale_on_a_phone(server, phone):
    server.send([{"key": "a", "value": row % 9} for row in range(100)])
    open_key(phone, server, "a")
    assert phone.locator("text.time").count() >= 3
    phone.goto("about:blank")


def test_the_worst_skill_comes_first_and_the_order_is_kept_up(server, page):
    page.goto(server.url)
    expect(page.locator("#health")).to_have_text("healthy")
    expect(page.locator("#waiting")).to_be_visible()
    noise = random.Random(0)
    server.send([{"key": "new", "x": 1}, *({"key": "b", "x": noise.gauss(0, 1)} for _ in range(200))])
    server.send([{"key": "a", "x": row / 10} for row in range(200)])
    names = page.locator("#keys .name")
    page.click("#order [data-by=skill]")
    expect(page.locator("#order [aria-pressed=true]")).to_have_text("skill ↑")
    expect(names).to_have_text(["b", "a", "new"])
    walk = accumulate(noise.gauss(0, 100) for _ in range(300))
    server.send([{"key": "a", "x": value} for value in walk])
    expect(names).to_have_text(["a", "b", "new"])
    page.click("#order [data-by=skill]")
    expect(page.locator("#order [aria-pressed=true]")).to_have_text("skill ↓")
    expect(names).to_have_text(["b", "a", "new"])
    page.goto("about:blank")


def test_two_thousand_long_keys_can_be_told_apart_on_a_phone(server, phone):
    name = "plant/rotterdam-north/line-12/pump-{}/pressure".format
    server.send([{"key": name(pump), "value": pump} for pump in range(2000)])
    phone.goto(server.url)
    expect(phone.locator("#keys a")).to_have_count(2000)
    phone.fill("#filter", "PUMP-1234")
    phone.tap("#keys a")
    for whole in (phone.locator("#keys .name"), phone.locator("#key")):
        expect(whole).to_have_text(name(1234))
        assert whole.evaluate("node => node.scrollWidth <= node.clientWidth")
    expect(phone.locator("#key")).to_be_in_viewport(ratio=1)
    expect(phone.locator("#now")).to_have_text("1,234.0")
    expect(phone.locator("#interval")).to_have_text("still learning")
    assert phone.evaluate("document.documentElement.scrollWidth <= innerWidth")
    phone.goto("about:blank")


def test_markup_stays_text_and_awkward_values_can_be_drawn(page):
    series = {
        "flat": lambda _: 0,
        "gappy": lambda i: i if i % 3 == 0 else None,
        "offset": lambda i: 1e9 + i % 5 * 1e-3,
        "tiny": lambda i: i % 5 * 1e-30,
        "vast": lambda i: i % 5 * -1e30,
    }
    with served("run", "-", "--no-state", "--model", "kalman", "--alert", "> 2e9") as server:
        server.send([{"key": key, MARKUP: 3e9} for key in ("..", MARKUP)])
        server.send([{"key": "a"} | {name: value(i) for name, value in series.items()} for i in range(60)])
        page.goto(server.url)
        expect(page.locator("#key")).to_have_text("..")
        page.locator("#urgent a").nth(1).click()
        expect(page.locator("#key")).to_have_text(MARKUP)
        page.reload()
        expect(page.locator("#channel")).to_have_text(MARKUP)
        expect(page.locator("#verdict")).to_contain_text(f"{MARKUP} has reached")
        expect(page.locator("body img, body script")).to_have_count(0)
        open_key(page, server, "a")
        for name in series:
            page.select_option("#channel", name)
            expect(page).to_have_url(re.compile(f"channel={name}$"))
            assert "NaN" not in page.inner_html("main")
            labels = page.locator("#chart text.level").all_text_contents()
            assert len(set(labels)) == len(labels) > 1
        page.goto("about:blank")


def test_the_demo_shows_a_moving_fan_an_equation_and_an_alert(page):
    with served("demo") as demo:
        page.goto(f"{demo.url}#key=chaos&channel=demand")
        expect(page.locator("#equations")).to_contain_text("demand[t+1] = ")
        expect(page.locator("#caption")).to_contain_text("simulated")
        expect(page.locator("#urgent")).to_contain_text("disk used should pass 95 in about")
        row_of(page, "price").click()
        expect(page.locator("#key")).to_have_text("price")
        fan = page.locator("polygon.fan").first
        expect(fan).not_to_have_attribute("points", fan.get_attribute("points"))
        page.goto("about:blank")
        demo.process.send_signal(signal.SIGINT)
        assert demo.process.wait() == 0
