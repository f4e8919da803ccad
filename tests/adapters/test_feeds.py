"""Websocket feeds against a local venue that misbehaves."""

import asyncio
import json
import ssl
from types import SimpleNamespace
from typing import NamedTuple

import pytest
import trustme
from aiohttp import web
from stream_engine.adapters import live, network
from stream_engine.adapters.feeds import exchange, generic, websocket
from support.command import PATIENCE, finish, records_in, run, started
from support.live import Follower, until
from support.venue import CLOSE, CUT, SILENCE, Venue, paced, quote, trade

from stream_engine import StreamEngineError, UsageError
from stream_engine.engine.ports import Reading
from stream_engine.runtime.assembly import source_for

GAP, REPEAT = "trade missed: a gap in the trade ids", "trade dropped: a repeat"


class Market(NamedTuple):
    venue: str
    btc: str
    eth: str

    def address(self, server, silence="10m"):
        return f"{self.venue}://{self.btc.lower()},{self.eth}?url={server.url}&silence={silence}"

    def trades(self, *numbers):
        """Each one's price is its id."""
        return [trade(self.venue, self.btc, number, number) for number in numbers]


MARKETS = BINANCE, COINBASE, KRAKEN = [
    Market("binance", "BTCUSDT", "ETHUSDT"),
    Market("coinbase", "BTC-USD", "ETH-USD"),
    Market("kraken", "BTC/USD", "ETH/USD"),
]
every_market = pytest.mark.parametrize("market", MARKETS, ids=lambda market: market.venue)


@pytest.fixture(autouse=True)
def _short_pauses(monkeypatch):
    monkeypatch.setattr(websocket, "FIRST_PAUSE", 0.01)
    monkeypatch.setattr(websocket, "TIMEOUT", PATIENCE)


@every_market
async def test_a_trade_is_a_tick_of_its_symbol_and_bad_messages_stop_nothing(market):
    other = trade(market.venue, "NOT" + market.btc, 1, 5)
    book = {"type": "snapshot", "channel": "book", "asks": "9" * 1_200_000}
    bad = (
        ["<html>", [1], trade(market.venue, market.btc, "x", 1, seconds=17e8)]
        if market != COINBASE
        else [{}] * 3
    )
    with Venue([other, book, *bad, trade(market.venue, market.eth, 1, 2.5)]) as server:
        async with Follower(market.address(server), inputs=("size",)) as feed:
            await feed.up_to(2.5)
            assert not feed.source.can_wait
    assert feed.rows == [(market.eth, "2023-11-14T22:13:20.250000000", {"price": 2.5, "size": 0.5})]
    assert feed.faults.total() == 3


@every_market
async def test_a_trades_side_is_the_takers(market):
    with Venue([trade(market.venue, market.btc, n, n, bought=n == 1) for n in (1, 2)]) as server:
        async with Follower(market.address(server), inputs=("side",)) as feed:
            await feed.up_to(2)
    assert [fields["side"] for _, _, fields in feed.rows] == [1, -1]


@every_market
async def test_quotes_give_mid_spread_and_imbalance(market):
    books = [(1, 63551.02, 63551.03, (3, 1)), (9, 0, 7, (0, 2)), (50, 99, 101, (1, 1))]
    quotes = [quote(market.venue, market.btc, *book) for book in books]
    again = quotes[:2] if market != KRAKEN else []  # whose quotes have no ids
    with Venue([*quotes[:2], *market.trades(5), *again, quotes[2]]) as server:
        async with Follower(market.address(server) + "&channel=quotes", inputs=("ask_size",)) as feed:
            await until(lambda: len(feed.rows) >= 3)
    first, one_sided, _ = (fields for _, _, fields in feed.rows)
    assert first == {"mid": 63551.025, "spread": 0.01, "imbalance": 0.5, "ask_size": 1}
    assert {name: value for name, value in one_sided.items() if value and value == value} == {
        "imbalance": -1,
        "ask_size": 2,
    }
    assert feed.rows[0][1].startswith("2023-11-14T22:13:20.25") == (market != BINANCE)  # which sends no time
    assert not feed.faults
    asked = {
        BINANCE: "btcusdt@bookTicker/",
        COINBASE: '["ticker", "heartbeat"]',
        KRAKEN: '"event_trigger": "bbo"',
    }
    assert asked[market] in json.dumps([server.requests, server.received])


@pytest.mark.parametrize(
    ("query", "values", "said"),
    [("channel=book", (), "trades or quotes"), ("channel=quotes", ("price",), "'bid'")],
)
def test_a_wrong_channel_or_field_is_refused(query, values, said):
    with pytest.raises(UsageError, match=said):
        source_for(f"kraken://BTC/USD?url=ws://127.0.0.1:1&{query}", Reading(values=values))


@every_market
def test_the_stand_in_sends_a_capture_at_its_own_pace(market, monkeypatch):
    monkeypatch.setattr("support.venue.time", SimpleNamespace(monotonic=lambda: 50.0))
    lines = [json.dumps(message) for message in (*market.trades(4), {}, *market.trades(6, 2, 14))]
    assert [step for step in paced(lines, speed=2) if step not in lines] == [0, 0.25, 0, 1.25]


async def test_binance_is_subscribed_by_address_and_its_pings_are_answered_and_keep_the_link():
    with Venue() as server:
        async with Follower(BINANCE.address(server, silence="3s")):
            await until(lambda: len(server.pongs) > 35)
    assert (server.requests, server.received) == (["/stream?streams=btcusdt@trade/ethusdt@trade"], [])
    assert set(server.pongs) == {b"alive?"}


@every_market
async def test_a_burst_arrives_whole_while_nothing_is_read(market):
    with Venue([*market.trades(*range(1, 10_001)), CLOSE]) as server:
        async with Follower(market.address(server)) as feed:
            feed.reading = False
            await until(lambda: len(server.requests) == 2)
            feed.reading = True
            await until(lambda: feed.batches and feed.batches[-1].down)
    assert (feed.values, feed.faults) == (list(range(1, 10_001)), {})


@every_market
@pytest.mark.parametrize("fault", [CLOSE, CUT, SILENCE], ids=["closed", "cut", "silent"])
async def test_a_lost_link_is_made_again_with_gaps_counted_and_repeats_dropped(market, fault):
    with Venue([*market.trades(1, 2, 3), fault], market.trades(2, 3, 4, 8)) as server:
        async with Follower(market.address(server, "2s" if fault is SILENCE else "10m")) as feed:
            assert await feed.up_to(8) == [1, 2, 3, 4, 8]
            assert feed.source.connected
    assert feed.faults == {GAP: 3, REPEAT: 2}
    down = [batch.down for batch in feed.batches].index(True)
    assert sum(batch.count for batch in feed.batches[:down]) == 3


@every_market
async def test_repeats_and_gaps_are_known_across_a_restart(market):
    with Venue(market.trades(1, 2), market.trades(1, 2, 5)) as server:
        async with Follower(market.address(server)) as feed:
            await feed.up_to(2)
        async with feed:
            assert await feed.up_to(5) == [1, 2, 5]
    assert feed.faults == {GAP: 2, REPEAT: 2}
    if market == KRAKEN:
        assert [asked["params"].get("snapshot") for asked in server.received] == [None, True]


SHUTDOWN = {"stream": "!serverShutdown", "data": {"e": "serverShutdown", "E": 1_700_000_000_000}}


@pytest.mark.parametrize("end", [[CLOSE], []], ids=["closed", "left open"])
async def test_binances_notice_of_a_shutdown_loses_and_repeats_no_trade(monkeypatch, end):
    monkeypatch.setattr(websocket, "OVERLAP", PATIENCE if end else 2.0)
    old = [*BINANCE.trades(1, 2), SHUTDOWN, lambda: feed.source._ahead, *BINANCE.trades(3, 4, 5), *end]
    new = [*BINANCE.trades(4, 5, 6), lambda: not feed.source.overlapping, *BINANCE.trades(7)]
    with Venue(old, [lambda: feed.source.overlapping, *new]) as server:
        feed = Follower(BINANCE.address(server))
        async with feed:
            assert await feed.up_to(7) == [1, 2, 3, 4, 5, 6, 7]
    assert (feed.faults, len(server.requests)) == ({}, 2)
    assert not any(batch.down for batch in feed.batches)


async def test_symbols_that_do_not_fit_in_binances_address_are_subscribed_by_message(monkeypatch):
    monkeypatch.setattr(exchange.BinanceSource, "greeting_pause", 0.01)
    symbols = [f"COIN{number}USDT" for number in range(1024)]
    with Venue([trade("binance", symbols[-1], 1, 5)]) as server:
        async with Follower(f"binance://{','.join(symbols)}?url={server.url}") as feed:
            await feed.up_to(5)
            await until(lambda: len(server.received) == 11)
    assert server.requests == ["/stream"]
    assert [name for asked in server.received for name in asked["params"]] == [
        f"{symbol.lower()}@trade" for symbol in symbols
    ]
    assert not feed.faults


@pytest.mark.parametrize(("market", "kind"), [(COINBASE, "last_match"), (KRAKEN, "snapshot")])
async def test_a_trade_from_before_the_subscription_begins_no_series_but_fills_a_gap(market, kind):
    def opening(number):
        return [market.trades(number)[0] | {"type": kind}, *market.trades(number + 1)]

    with Venue([*opening(1), CLOSE], [*opening(2), CLOSE], opening(4)) as server:
        async with Follower(market.address(server)) as feed:
            assert await feed.up_to(5) == [2, 3, 4, 5]
    assert not feed.faults
    *_, filled, gap, _ = feed.batches
    assert (filled.count, gap.down) == (1, True)


async def test_ids_that_start_again_are_not_taken_for_repeats():
    trades = [trade("binance", "BTCUSDT", number, i, 17e8 + i) for i, number in enumerate([10**9, 1, 2])]
    with Venue(trades) as server:
        async with Follower(BINANCE.address(server)) as feed:
            assert await feed.up_to(2) == [0, 1, 2]


async def test_trades_past_the_backlog_are_counted(monkeypatch):
    monkeypatch.setattr(live, "BACKLOG_BYTES", 1000)
    with Venue([*KRAKEN.trades(*range(100)), CLOSE]) as server:
        async with Follower(KRAKEN.address(server)) as feed:
            feed.reading = False
            await until(lambda: len(server.requests) == 2)
            feed.reading = True
            await until(lambda: feed.batches and feed.batches[-1].down)
    assert 0 < feed.faults["message dropped: the backlog is full"] == 100 - len(feed.rows)


async def test_attempts_back_off_and_wait_as_long_as_the_venue_asks(monkeypatch):
    monkeypatch.undo()
    pauses = []

    async def sleep(seconds):
        pauses.append(seconds)

    monkeypatch.setattr(network, "asyncio", SimpleNamespace(sleep=sleep))
    banned = web.HTTPTooManyRequests(headers={"Retry-After": "300"})
    with Venue(*[[CLOSE]] * 12, banned, KRAKEN.trades(1)) as server:
        async with Follower(KRAKEN.address(server)) as feed:
            await feed.up_to(1)
    assert (len(pauses), pauses[-1]) == (13, 300)
    assert all(min(2**n, 60) / 2 <= pause <= min(2**n, 60) for n, pause in enumerate(pauses[:-1]))


@pytest.mark.parametrize("market", [COINBASE, KRAKEN])
async def test_a_refused_symbol_is_named(market):
    with Venue(unknown=[market.eth]) as server:
        async with Follower(market.address(server)) as feed:
            with pytest.raises(UsageError, match=f"refused '{market.eth}'"):
                await asyncio.wait_for(feed.task, PATIENCE)


async def test_a_symbol_delisted_during_a_run_does_not_stop_the_others(caplog):
    def delist(*_):
        server.unknown.add("ETH-USD")
        return [CLOSE]

    with Venue(delist, [], COINBASE.trades(1)) as server:
        async with Follower(COINBASE.address(server)) as feed:
            await feed.up_to(1)
    assert server.received[-1]["product_ids"] == ["BTC-USD"]
    assert "now refuses 'ETH-USD'" in caplog.text


async def test_a_symbol_that_binance_is_silent_about_is_named(monkeypatch, caplog):
    monkeypatch.setattr(exchange, "QUIET_SECONDS", 0.1)
    with Venue() as server:
        async with Follower(BINANCE.address(server)):
            await until(lambda: "no trade of 'BTCUSDT', 'ETHUSDT'" in caplog.text)


async def test_any_feed_is_subscribed_again_after_silence_and_given_longer(monkeypatch):
    monkeypatch.setattr(generic, "FIRST_SILENCE", 1.0)
    ticks = [{"data": [{"s": "A", "T": 1700000000000 + i, "p": str(i), "q": 9}]} for i in range(3)]
    options = {"items": "data", "keys": ("s",), "time": "T", "values": ("p",)}
    with Venue(ticks[:2], ticks[2:]) as server:  # whose pings go on
        async with Follower(f"{server.url}/v1?a=b", subscribe=('{"op": 1}', "[2]"), **options) as feed:
            assert await feed.up_to(2) == [0, 1, 2]
            await until(lambda: server.received[:4] == [{"op": 1}, [2]] * 2)
            assert feed.source.silence >= 2
    assert server.requests[0] == "/v1?a=b"
    assert feed.rows[0] == ("A", "2023-11-14T22:13:20", {"p": 0})


async def test_a_refused_handshake_is_explained_without_the_address():
    with (
        Venue(web.HTTPUnauthorized()) as server,
        pytest.raises(StreamEngineError, match="HTTP 401") as raised,
    ):
        async with Follower(server.url.replace("//", "//me:s3cret@") + "/s3cret?key=s3cret"):
            pass
    assert "s3cret" not in str(raised.value)


@pytest.mark.parametrize(
    ("address", "options", "cause"),
    [
        ("binance://", {}, "binance://BTCUSDT"),
        ("binance://BTC/USDT", {}, "binance://BTCUSDT"),
        ("coinbase://BTCUSD", {}, "coinbase://BTC-USD"),
        ("kraken://BTC/USD?s3cret=1", {}, "url and silence"),
        ("kraken://BTC/USD?url=http://127.0.0.1/s3cret", {}, "wss://HOST"),
        ("kraken://BTC/USD", {"values": ("bid",)}, "'price', 'size'"),
        ("ws://me:s3cret/x@127.0.0.1", {}, "wss://HOST"),
        ("ws://127.0.0.1#silence=soon", {}, "not a duration"),
        ("ws://127.0.0.1", {"subscribe": ("{key: s3cret}",)}, "single quotes"),
    ],
)
def test_misuse_is_refused_before_any_connection(address, options, cause):
    with pytest.raises(UsageError, match=cause) as raised:
        source_for(address, Reading(**options))
    assert "s3cret" not in str(raised.value)


def test_a_run_from_a_feed_gives_the_records_of_its_ticks_and_logs_no_secret():
    ticks = [{"time": 1_700_000_000 + i, "level": i % 7} for i in range(60)]
    options = ("--name", "tank", "--model", "kalman", "--no-state")
    expected = records_in(run("run", "-", *options, stdin="\n".join(map(json.dumps, ticks)).encode()).stdout)
    with Venue([*ticks[:30], "bad key s3cret", CLOSE], ticks[30:]) as server:
        address = server.url.replace("//", "//me:s3cret@") + "/s3cret?key=s3cret"
        with started("run", address, "--subscribe", '{"key": "s3cret"}', *options) as process:
            assert [json.loads(process.stdout.readline()) for _ in ticks] == expected
            log = finish(process)
    assert "reconnecting" in log
    assert "s3cret" not in log


def test_wss_needs_a_certificate_from_a_trusted_authority(tmp_path):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(pem := tmp_path / "authority.pem")
    with Venue(BINANCE.trades(7), tls=tls) as server:
        command = "run", BINANCE.address(server), "--no-state", "--model", "naive"
        refused = run(*command)
        with started(*command, variables={"SSL_CERT_FILE": str(pem)}) as process:
            assert json.loads(process.stdout.readline())["channels"]["price"]["observed"] == 7
    assert (refused.returncode, "not trusted" in refused.stderr) == (1, True)
