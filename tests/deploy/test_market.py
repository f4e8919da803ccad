import signal
import tomllib
from pathlib import Path

from support.command import PATIENCE, records_in, run, wait_until
from support.served import served
from support.venue import Venue, trade

SETTINGS = Path(__file__).parents[2] / "deploy" / "market-feed.toml"


def trades(venue, symbols):
    """Four a second of each, for 50 s."""
    for number in range(200):
        for place, symbol in enumerate(symbols, 1):
            yield trade(venue, symbol, number, 1000 * place + number)


def test_the_market_feed_forecasts_two_coins_together_and_keeps_their_trades():
    source = tomllib.loads(SETTINGS.read_text())["source"]
    with Venue(trades) as venue, served("run", f"{source}?url={venue.url}", "--config", SETTINGS) as server:
        wait_until(lambda: server.json("/healthz")["ticks"] == 400 and server.seen() >= 48)
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(PATIENCE) == 0
    records = records_in(Path("forecasts.jsonl").read_bytes())
    record = records[40]
    assert (record["key"], record["step"], record["ready"]) == ("coins", 1, True)
    assert [channel["observed"] for channel in record["channels"].values()] == [1163, 2163]
    assert [len(channel["value"]) for channel in record["channels"].values()] == [30, 30]
    assert records_in(run("run", "trades.rec").stdout) == records
