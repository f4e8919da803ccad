from itertools import product
from urllib.parse import unquote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from paho.mqtt.client import topic_matches_sub
from stream_engine.adapters.mqtt.address import Address, overlap, topic_for
from support.command import run

from stream_engine import UsageError
from stream_engine.engine.ports import Reading, Writing
from stream_engine.runtime.assembly import sink_for, source_for


def test_the_parts_of_an_address():
    address = Address("mqtts://me:p@s#s%2F?@[::1]/a/+/#?qos=0&protocol=3.1.1")
    assert (address.host, address.port, address.topic) == ("::1", 8883, "a/+/#")
    assert (address.username, address.password) == ("me", "p@s#s/?")
    assert (address.options.qos, address.options.protocol) == (0, "3.1.1")
    assert f"{address} {address!r}" == "mqtts://[::1]:8883 mqtts://[::1]:8883"


def test_defaults_and_a_login_from_the_environment(monkeypatch):
    monkeypatch.setenv("STREAM_ENGINE_MQTT_USERNAME", "me")
    monkeypatch.setenv("STREAM_ENGINE_MQTT_PASSWORD", "secret")
    address = Address("mqtt://127.0.0.1/a")
    assert (address.port, address.options.qos, address.username, address.password) == (
        1883,
        1,
        "me",
        "secret",
    )


@pytest.mark.parametrize(
    "address",
    [
        "mqtt://me:4711/secret@127.0.0.1/a",
        "mqtt://me:secret@127.0.0.1:99999/a",
        "mqtt://me:secret@127.0.0.1",
        "mqtt://me:secret@127.0.0.1/a#",
        "mqtt://me:secret@127.0.0.1/a?qos=3",
        "mqtt://127.0.0.1/a?password=x&secret",
        "mqtt://me:secret@127.0.0.1/a?tls_ca=ca.pem",
        "mqtts://me:secret@127.0.0.1/a?tls_ca=missing.pem",
        "mqtt://me:secret@127.0.0.1/$share/group/a/#",
        "mqt://me:secret@127.0.0.1/a",
    ],
)
@pytest.mark.parametrize(("adapter", "options"), [(source_for, Reading()), (sink_for, Writing(1))])
def test_a_wrong_address_is_refused_without_its_password(address, adapter, options):
    with pytest.raises(UsageError) as raised:
        adapter(address, options)
    assert "secret" not in str(raised.value)
    assert "4711" not in str(raised.value)


@settings(derandomize=True, deadline=None)
@given(st.text() | st.text("+#/% .\0\ufffe", max_size=400))
def test_every_key_has_a_valid_topic_of_its_own(key):
    assert topic_for("out", key).count(b".") == key.count(".")
    topic = topic_for("out", key, dots=False).decode()
    assert not set(topic) & set("+# .\0\ufffe")
    assert unquote(topic) == f"out/{key}"


def test_filters_overlap_when_some_topic_matches_both():
    def spelt(levels):
        return ["/".join(parts) for depth in (1, 2, 3) for parts in product(levels, repeat=depth)]

    topics = spelt(["a", "b", "$c"])
    filters = [text for text in spelt(["a", "$c", "+", "#"]) if "#" not in text[:-1]]
    matched = {text: {topic for topic in topics if topic_matches_sub(text, topic)} for text in filters}
    for a, b in product(filters, repeat=2):
        assert overlap(a, b) == bool(matched[a] & matched[b]), (a, b)


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        (["mqtt://127.0.0.1:1/in/a"], "learnt twice"),
        (["--to", "mqtt://127.0.0.1:1/out?client_id=x"], "given twice"),
    ],
)
def test_addresses_that_would_harm_each_other_are_refused(rest, message):
    done = run("run", "mqtt://127.0.0.1:1/in/#?client_id=x", *rest)
    assert done.returncode == 2
    assert message in done.stderr
