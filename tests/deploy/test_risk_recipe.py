"""The recipe of docs/markets.md, as it is written there, with a kill -9 in the middle of a bar."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from support.command import finish, records_in, run, started, wait_until
from support.kills import Output
from support.runs import without_repeats
from support.venue import Venue, trade

PAGE = (Path(__file__).parents[2] / "docs/markets.md").read_text("utf-8")
MINUTES, EACH, START, VOLATILITY = 1200, 4, 1_700_000_040, 1e-3  # the last is a minute's


def commands(url):
    lines = re.search(r"```sh\n(.*?)```", PAGE, re.DOTALL)[1].replace("\\\n", "").splitlines()
    return [shlex.split(line.replace("BTCUSDT", f"BTCUSDT?url={url}"))[1:] for line in lines]


def test_from_a_live_feed_to_value_at_risk_and_volume():
    random, numbers = np.random.default_rng(0), np.arange(MINUTES * EACH + 1)
    prices = (60_000 * np.exp(random.normal(0, VOLATILITY / EACH**0.5, len(numbers)).cumsum())).round(2)
    sizes = (random.exponential(size=len(numbers)) * (2 + np.sin(numbers / 100))).round(3)
    trades = [trade("binance", "BTCUSDT", n, prices[n], START + 15 * n, sizes[n]) for n in numbers.tolist()]

    with Venue(trades[: 500 * EACH + 1], trades[400 * EACH :]) as venue:
        live, replay, backtest = commands(venue.url)
        output = Output(Path("live.jsonl"))
        with started(*live):
            wait_until(lambda: len(output.distinct()) == 500)
        with started(*live) as process:
            wait_until(lambda: len(output.distinct()) == MINUTES)
            finish(process)

    price, volume = zip(*(record["channels"].values() for record in output.distinct().values()), strict=True)
    closes = np.array([each["observed"] for each in price])
    assert closes.tolist() == prices[EACH - 1 :: EACH].tolist()
    assert [each["observed"] for each in volume] == pytest.approx(sizes[:-1].reshape(-1, EACH).sum(axis=1))
    floors = np.array([each["quantiles"]["0.01"][0] for each in price[200:]])
    assert np.median(1 - floors / closes[200:]) == pytest.approx(2.33 * VOLATILITY, rel=0.25)
    assert 0.002 < np.mean(closes[201:] < floors[:-1]) < 0.025

    assert run(*replay).returncode == 0
    assert without_repeats(records_in(Path("replayed.jsonl").read_text())) == output.distinct()

    assert "below the 1% quantile" in run(*backtest).stdout.decode()
    scored = json.loads(run(*backtest, "--json").stdout)["channels"]
    skills = {each["channel"]: each["models"][0]["overall"]["skill"] for each in scored}
    assert abs(skills["price"]) < 0.05 < 0.1 < skills["volume"]
