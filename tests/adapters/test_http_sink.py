"""The HTTP sink, against a webhook that fails in the ways that real ones do."""

import asyncio
import json
import ssl
import time
from email.utils import formatdate

import pytest
import trustme
from stream_engine.adapters import http
from support.brokers import free_port
from support.command import finish, records_in, run, wait_until
from support.served import served
from support.servers import Webhook, ntfy
from support.streams import as_json, batches_of, engine_for, json_lines, processed, save, sine_ticks

from stream_engine.engine.alerts.events import Event
from stream_engine.engine.ports import Writing
from stream_engine.errors import StreamEngineError, UsageError
from stream_engine.state.store import Store

TICKS = sine_ticks(40, ["a", "bad", "c", "d"])


@pytest.fixture(scope="module")
def batch():
    return processed(engine_for(horizon=3), *batches_of(TICKS))


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    monkeypatch.setattr(http, "FIRST_PAUSE", 0.01)
    monkeypatch.delenv(http.TOKEN, raising=False)


def in_turn(*answers):
    left = list(answers)
    return lambda _: left.pop(0) if left else 204


def by_key(records):
    return sorted(records, key=lambda record: record["key"])


async def written(address, *batches, live=True):
    async with http.HttpSink(address, Writing(3, live=live)) as sink:
        faults = {}
        for batch in batches:
            await sink.write(batch)
            faults |= sink.remarks.faults if sink.remarks else {}
    return faults


def test_a_replay_is_posted_in_a_few_arrays(tmp_path):
    source = save(tmp_path, json_lines(sine_ticks(1500, "ab")).decode(), "ticks.jsonl")
    with Webhook() as hook:
        done = run("run", source, "--to", f"{hook.url}/in?a=1", "--to", "-")
    assert hook.records == records_in(done.stdout)
    assert 1 < len(hook.posts) < 20
    assert max(len(post.body) for post in hook.posts) <= http.MOST_BYTES + 2
    assert {(post.path, post.headers["Content-Type"]) for post in hook.posts} == {
        ("/in?a=1", "application/json")
    }


async def test_an_outage_loses_and_repeats_nothing(batch):
    with Webhook(in_turn(500, None, 503, 408, (429, {"Retry-After": "soon"}))) as hook:
        assert await written(hook.url, batch) == {}
    assert (hook.records, len(hook.posts)) == (as_json(batch), 6)


@pytest.mark.parametrize("dated", [False, True])
async def test_it_waits_as_long_as_it_is_asked_to(batch, dated):
    with Webhook(
        in_turn((429, {"Retry-After": formatdate(time.time() + 2.5, usegmt=True) if dated else "1"}))
    ) as hook:
        await written(hook.url, batch)
    assert hook.posts[1].at - hook.posts[0].at >= 1


@pytest.mark.parametrize("status", [400, 403, 422])
async def test_a_refused_key_costs_the_others_nothing_and_few_requests(batch, status):
    with Webhook(lambda post: status if b'"bad"' in post.body else 200) as hook:
        faults = await written(hook.url, batch, batch, batch)
    assert by_key(hook.records) == by_key([record for record in as_json(batch) * 3 if record["key"] != "bad"])
    assert list(faults.values()) == [40]
    assert len(hook.posts) < 60


async def test_one_refused_record_is_all_that_is_lost(batch):
    with Webhook(lambda post: 400 if b'"bad","seq":17,' in post.body else 200) as hook:
        assert list((await written(hook.url, batch)).values()) == [1]
    assert len(hook.records) == len(TICKS) - 1


async def test_it_learns_how_much_the_server_takes(batch):
    with Webhook(lambda post: 413 if len(post.body) > 5000 else 200) as hook:
        async with http.HttpSink(hook.url, Writing(3)) as sink:
            await sink.write(batch)
            refused = len(hook.posts) - len(hook.taken)
            await sink.write(batch)
    assert by_key(hook.records) == by_key(as_json(batch) * 2)
    assert len(hook.posts) - len(hook.taken) == refused


async def test_a_replay_that_delivers_nothing_fails(batch, monkeypatch):
    with Webhook(lambda _: 404) as hook, pytest.raises(StreamEngineError, match="took none"):
        await written(hook.url, batch, live=False)
    monkeypatch.setattr(http, "GIVES_UP_UNHEARD", 0.1)
    with pytest.raises(StreamEngineError, match=r"Gave up on .* check the host"):
        await written(f"http://127.0.0.1:{free_port()}/", batch, live=False)


async def test_a_login_that_is_turned_down_ends_the_run_unless_it_has_worked(batch):
    with Webhook(in_turn(401)) as hook, pytest.raises(StreamEngineError, match="401"):
        await written(hook.url, batch)
    with Webhook(in_turn(204, 401, 401)) as hook:
        await written(hook.url, batch, batch)
    assert hook.records == as_json(batch) * 2


async def test_a_stop_does_not_wait_out_a_long_retry_after(batch, monkeypatch):
    monkeypatch.setattr(http, "PATIENCE", 0.05)
    with Webhook(lambda _: (503, {"Retry-After": "9999"})) as hook:
        async with http.HttpSink(hook.url, Writing(3, live=True)) as sink:
            asyncio.get_running_loop().call_later(0.2, sink.stop)
            with pytest.raises(StreamEngineError, match="Stopped while"):
                await sink.write(batch)
            assert not sink.connected


@pytest.mark.parametrize("status", [301, 302, 307, 308])
async def test_nothing_follows_a_redirect_to_another_server(batch, status):
    with Webhook() as other, Webhook(lambda _: (status, {"Location": other.url})) as hook:
        (reason,) = await written(f"{hook.url}/#token=t", batch)
    assert ("redirects" in reason, other.posts) == (True, [])


async def test_a_redirect_on_the_same_server_is_followed(batch):
    with Webhook(lambda post: 200 if post.path == "/in/" else (307, {"Location": "/in/"})) as hook:
        await written(f"{hook.url}/in", batch)
    assert hook.records == as_json(batch)


@pytest.mark.parametrize(
    ("address", "path", "login"),
    [
        ("http://{}/hook", "/hook", "Bearer shared"),
        ("http://{}/api/v2/write?org=o&bucket=b", "/api/v2/write?org=o&bucket=b", "Token shared"),
        ("http://{}/hook#token=${{OWN}}", "/hook", "Bearer a/b&c=d+#"),
        ("http://{}/é x?sp=%2Frun&sig=a%2Bb#token=", "/%C3%A9%20x?sp=%2Frun&sig=a%2Bb", None),
        ("http://{}/hook#token=", "/hook", None),
        ("http://{}/hook#authorization=Key%20${{OWN}}", "/hook", "Key a/b&c=d+#"),
        ("http://me:${{OWN}}@{}/", "/", "Basic bWU6YS9iJmM9ZCsj"),
        ("http://{}/${{OWN}}?p=${{OWN}}#token=", "/a/b%26c%3Dd%2B%23?p=a%2Fb%26c%3Dd%2B%23", None),
    ],
)
async def test_logins_come_from_variables(batch, monkeypatch, address, path, login):
    monkeypatch.setenv(http.TOKEN, "shared")
    monkeypatch.setenv("OWN", "a/b&c=d+#\n")
    with Webhook() as hook:
        await written(address.format(hook.url.removeprefix("http://")), batch)
    assert (hook.posts[0].path, hook.posts[0].headers["Authorization"]) == (
        path,
        login,
    )


@pytest.mark.parametrize(
    "address",
    [
        "http:///s3cret",
        "http://127.0.0.1:s3cret/",
        "http://me:s3cret/x@127.0.0.1/",
        "http://[::1/s3cret",
        "http://127.0.0.1:0/s3cret",
        "http://127.0.0.1/s3cret${UNSET_HERE}",
        "http://127.0.0.1/#token=s3cret%0Amore",
        "http://127.0.0.1/#s3cret name=1",
    ],
)
def test_a_bad_address_is_refused_and_not_repeated(address):
    with pytest.raises(UsageError) as refusal:
        http.HttpSink(address, Writing(3))
    assert "s3cret" not in str(refusal.value).lower()


def test_the_shared_token_goes_to_one_server_only():
    done = run(
        "run",
        "-",
        "--to",
        "http://127.0.0.1:1/",
        "--alert",
        "anomaly",
        "--alert-to",
        "http://127.0.0.1:2/",
        variables={http.TOKEN: "t"},
    )
    assert (done.returncode, "would go to both" in done.stderr) == (2, True)


def test_no_secret_is_logged_served_or_stored(tmp_path):
    with Webhook(in_turn(503, None, 404)) as hook:
        config = f"""
            state = "{tmp_path}/kept/state"
            record = "{tmp_path}/kept/ticks.rec"
            [[sinks]]
            address = "{hook.url}/s3cret-path?key=s3cret-query"
            options = {{ token = "${{OWN}}" }}
        """
        (tmp_path / "kept").mkdir()
        with served(
            "run", "-", "--config", save(tmp_path, config, "run.toml"), variables={"OWN": "s3cret"}
        ) as server:
            server.send(TICKS[:4])
            wait_until(lambda: len(hook.posts) >= 3)
            server.send(TICKS[4:])
            wait_until(lambda: hook.taken)
            shown = server.get("/metrics").text + server.get("/healthz").text + finish(server.process)
    assert (hook.posts[0].path, hook.posts[0].headers["Authorization"]) == (
        "/s3cret-path?key=s3cret-query",
        "Bearer s3cret",
    )
    assert "HTTP 404" in shown
    stored = b"".join(path.read_bytes() for path in (tmp_path / "kept").rglob("*") if path.is_file())
    with Store.snapshot(tmp_path / "kept/state") as store:
        assert "s3cret" not in shown + repr(store.head()) + stored.decode("latin-1")


def test_a_webhook_gets_each_event_as_an_object():
    ticks = json_lines(
        {"key": key, "time": 1.7e9 + 60 * i, "value": 9 * (i > 50)} for i in range(60) for key in "ab"
    )
    with Webhook() as hook:
        done = run(
            "run", "-", "--alert", "value > 5", "--alert-to", hook.url, "--format", "influx", stdin=ticks
        )
    assert done.returncode == 0, done.stderr
    events = [json.loads(post.body) for post in hook.posts]
    assert sorted((event["key"], event["status"]) for event in events) == [("a", "firing"), ("b", "firing")]


async def test_a_phone_shows_users_text_as_it_is(tmp_path):
    name, message = 'Kühl {{.key}} "❄" <b>', "frigo & cave: {{.seq}} is -3 °C\nand rising"
    event = Event(name, "firing", "frigo", None, 1, *[None] * 6, message)
    with ntfy(tmp_path) as phone:
        for query in ("", "?title=Kitchen&priority=5"):
            async with http.HttpSink(f"{phone.url}/topic{query}", Writing(3)) as sink:
                await sink.notify([event])
        shown = [(one["title"], one["message"], one["priority"]) for one in phone.messages("topic")]
    assert shown == [(name, message, 4), ("Kitchen", message, 5)]


async def test_https_needs_a_trusted_certificate(tmp_path, batch, monkeypatch):
    authority, context, hook = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), Webhook()
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    hook.socket, address = (
        context.wrap_socket(hook.socket, server_side=True),
        hook.url.replace("http", "https"),
    )
    monkeypatch.setattr(http, "GIVES_UP_UNHEARD", 0)
    with hook:
        with pytest.raises(StreamEngineError, match="SSL_CERT_FILE"):
            await written(address, batch, live=False)
        run("run", "-", "--to", address, stdin=b"7\n", variables={"SSL_CERT_FILE": str(tmp_path / "ca.pem")})
    assert [record["channels"]["value"]["observed"] for record in hook.records] == [7]
