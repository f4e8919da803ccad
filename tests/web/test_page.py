"""The live page in Chromium. The `page` fixture fails on an error, a dialog or a request to elsewhere."""

import signal

import pytest
from playwright.sync_api import expect
from support.browser import PATIENCE
from support.served import served
from support.streams import sine_ticks

expect.set_options(timeout=PATIENCE)

MARKUP = "<img src=x onerror=alert(1)></a><script>alert(2)</script> &amp; #?%/.."


@pytest.fixture
def server():
    with served("run", "-", "--no-state", "--model", "kalman") as running:
        yield running


def test_the_demo_shows_a_moving_fan_and_an_equation(page):
    with served("demo") as demo:
        page.goto(demo.url)
        expect(page.locator("#keys a > :first-child")).to_have_text(["chaos", "disk", "home", "price"])
        page.select_option("#channel", "demand")
        expect(page.locator("#equations")).to_contain_text("demand[t+1] = ")
        page.click("#keys a:has-text('price')")
        expect(page.locator("#key")).to_have_text("price")
        fan = page.locator("polygon.fan")
        expect(fan).not_to_have_attribute("points", fan.get_attribute("points"))
        page.goto("about:blank")
        demo.process.send_signal(signal.SIGINT)
        assert demo.process.wait() == 0


def test_it_waits_for_a_first_key_and_then_shows_its_figures(server, page):
    page.goto(server.url)
    expect(page.locator("#health")).to_have_text("healthy")
    expect(page.locator("#waiting")).to_be_visible()
    server.send(sine_ticks(200))
    (scores,) = server.json("/keys")["keys"]
    skill, coverage = f"{scores['skill'][0]:z.2f}", f"{scores['coverage'][0]:.0%}"
    expect(page.locator("#keys span")).to_have_text(["a", skill, coverage])
    expect(page.locator("#ahead")).to_have_text("in 12 min")
    expect(page.locator("#weights")).to_contain_text("kalman")


def test_markup_in_keys_and_channels_stays_text(server, page):
    server.send([{"key": key, MARKUP: 1} for key in ("..", MARKUP)])
    page.goto(server.url)
    expect(page.locator("#key")).to_have_text("..")
    page.get_by_role("link", name=MARKUP).click()
    expect(page.locator("#key")).to_have_text(MARKUP)
    page.reload()
    expect(page.locator("#key")).to_have_text(MARKUP)
    expect(page.locator("#channel")).to_have_text(MARKUP)
    expect(page.locator("body img, body script")).to_have_count(0)


def test_one_of_a_thousand_keys_can_be_found(server, page):
    server.send([{"key": f"room{number}", "value": number} for number in range(1000)])
    page.goto(server.url)
    rows = page.locator("#keys a")
    expect(rows).to_have_count(1000)
    page.click("#order button:has-text('key')")
    expect(rows.first).to_contain_text("room999")
    page.fill("#filter", "ROOM737")
    rows.click()
    expect(page.locator("#now")).to_have_text("737.0")
    expect(page.locator("#interval")).to_have_text("still learning")


def test_awkward_values_can_be_drawn(server, page):
    series = {
        "flat": lambda _: 0,
        "gappy": lambda i: i if i % 3 == 0 else None,
        "offset": lambda i: 1e9 + i % 5 * 1e-3,
        "tiny": lambda i: i % 5 * 1e-30,
        "vast": lambda i: i % 5 * -1e30,
    }
    server.send([{"key": "a"} | {name: value(i) for name, value in series.items()} for i in range(60)])
    page.goto(server.url)
    for name in series:
        page.select_option("#channel", name)
        assert "NaN" not in page.inner_html("main")
        labels = page.locator("#chart text[text-anchor=end]").all_text_contents()
        assert len(set(labels)) == len(labels) > 1
