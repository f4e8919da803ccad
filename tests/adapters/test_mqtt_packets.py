"""The bulk path's packets beside amqtt's, redeliveries of every kind, and the libraries' internals."""

import inspect
from operator import attrgetter
from types import SimpleNamespace

import aiomqtt
import pytest
from amqtt.mqtt.publish import PublishPacket
from hypothesis import given, settings
from hypothesis import strategies as st
from stream_engine.adapters.mqtt.in_flight import InFlight
from stream_engine.adapters.mqtt.link import Delivery, Framer, delivery, framed, publish_packet

messages = st.tuples(
    st.text("a/é", min_size=1), st.sampled_from([0, 1, 120, 200, 17_000]), st.integers(1, 65535)
)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(messages, max_size=4), st.integers(1, 300))
def test_publications_are_another_implementations_however_the_bytes_are_cut(messages, size):
    sent = [Delivery(topic.encode(), b"x" * n, packet, 1, False, False) for topic, n, packet in messages]
    theirs = [PublishPacket.build(d.topic.decode(), d.payload, d.packet, False, 1, False) for d in sent]
    data = b"".join(publish_packet(d.topic, d.payload, d.packet, 1, False) for d in sent)
    assert data == b"".join(packet.to_bytes() for packet in theirs)
    framer = Framer()
    packets = [packet for start in range(0, len(data), size) for packet in framer.feed(data[start:][:size])]
    assert [delivery(first, body, False) for first, body in packets] == sent


def test_properties_are_passed_over():
    properties = b"\x03" + (197).to_bytes(2) + b"t" * 197
    ((first, body),) = Framer().feed(framed(0x3B, b"\0\1a\0\7\xc8\x01" + properties + b"21.4"))
    assert delivery(first, body, True) == Delivery(b"a", b"21.4", 7, 1, again=True, retained=True)


BARE, TIMED = b"21.4", b'{"time": 1700000000, "value": 21.4}'


class Receiver:
    def __init__(self):
        self.cursor, self.seconds = {}, 1e9
        self.restart()

    def restart(self):
        self.in_flight = InFlight(self.cursor, lambda delivery: delivery.payload == TIMED)
        self.link = SimpleNamespace(settled=0)

    def repeats(self, payload, *packets, again=False):
        deliveries = [Delivery(b"a", payload, packet, 1, again, False) for packet in packets]
        found = self.in_flight.repeats(self.link, deliveries, int(self.seconds * 1e9))
        self.settle(0)
        return [place in found for place in range(len(packets))]

    def settle(self, count):
        self.link.settled += count
        self.cursor |= self.in_flight.changes(int(self.seconds * 1e9))


@pytest.mark.parametrize(
    ("settled", "again", "repeat"), [(1, True, True), (1, False, False), (2, True, False)]
)
def test_a_bare_number_under_a_reused_id_is_a_repeat_only_while_the_first_is_unsettled(
    settled, again, repeat
):
    receiver = Receiver()
    assert receiver.repeats(BARE, 1, 1) == [False, False]
    assert receiver.in_flight.reuses_ids
    receiver.settle(settled)
    receiver.restart()
    assert receiver.repeats(BARE, 1, again=again) == [repeat]


@pytest.mark.parametrize("again", [True, False], ids=["RabbitMQ", "aedes"])
@pytest.mark.parametrize("restart", [True, False])
def test_only_a_message_with_a_time_is_known_under_a_new_id(again, restart):
    receiver = Receiver()
    assert receiver.repeats(TIMED, 50, 51, 52) + receiver.repeats(BARE, 53) == [False] * 4
    receiver.settle(1)
    if restart:
        receiver.restart()
    receiver.link = SimpleNamespace(settled=0)
    assert receiver.repeats(TIMED, 1, 2, 3, again=again) == [True, True, False]
    assert receiver.repeats(BARE, 4, again=again) == [False]


def test_on_one_link_only_a_long_wait_for_an_acknowledgement_makes_a_repeat():
    receiver = Receiver()
    assert receiver.repeats(TIMED, 1, 2) + receiver.repeats(BARE, 3) == [False] * 3
    receiver.seconds += 30
    assert receiver.repeats(TIMED, 4, 5, 6) + receiver.repeats(BARE, 7) == [True, True, False, False]
    receiver.settle(7)
    assert receiver.repeats(TIMED, 8, again=True) == [True]  # it crossed the acknowledgement
    receiver.settle(1)
    receiver.seconds += 30
    assert receiver.repeats(TIMED, 9) == [False]


def test_a_run_that_is_settled_in_part_keeps_the_rest_over_a_restart():
    receiver = Receiver()
    receiver.repeats(BARE, 1, 2, 3)
    receiver.repeats(BARE, 4, 5)
    assert len(receiver.cursor) == 2
    receiver.settle(4)
    receiver.restart()
    assert receiver.repeats(BARE, 3, 4, 5, again=True) == [False, False, True]


def test_part_of_a_run_that_came_again_is_not_known_twice():
    receiver = Receiver()
    receiver.repeats(TIMED, 1, 2, 3)
    receiver.restart()
    assert receiver.repeats(TIMED, 7, 8) == [True, True]
    receiver.settle(2)
    receiver.restart()
    assert receiver.repeats(TIMED, 7, 8) == [True, False]


def test_what_never_comes_again_leaves_the_cursor():
    receiver = Receiver()
    receiver.repeats(TIMED, 1)
    receiver.restart()
    for packet in (2, 3):
        receiver.repeats(BARE, packet)
        receiver.seconds += 3600
    receiver.settle(2)
    assert not any(receiver.cursor.values())


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("_connected.set_exception", None),
        ("_on_connect", ["client", "userdata", "flags", "reason_code", "properties"]),
        ("_on_disconnect", ["client", "userdata", "flags", "reason_code", "properties"]),
        ("_client._sock_recv", ["bufsize"]),
        ("_client._sock_close", []),
        ("_client._send_pingreq", []),
        ("_client._packet_queue", ["command", "packet", "mid", "qos", "info"]),
    ],
)
async def test_the_private_parts_of_aiomqtt_and_paho_are_as_the_link_expects(name, parameters):
    method = attrgetter(name)(aiomqtt.Client("127.0.0.1"))
    assert parameters is None or parameters == [*inspect.signature(method).parameters], (
        f"{name} has changed: see link.py"
    )


@pytest.mark.parametrize(
    ("caller", "call"),
    [
        ("_client._packet_read", "self._sock_recv("),
        ("_client._check_keepalive", "self._send_pingreq("),
        ("_client._packet_queue", "self._on_socket_register_write is None"),
        ("_on_socket_open", "client.loop_read("),
    ],
)
async def test_aiomqtt_and_paho_still_call_what_the_link_replaces(caller, call):
    source = inspect.getsource(attrgetter(caller)(aiomqtt.Client("127.0.0.1")))
    assert call in source, f"{caller} has changed: see link.py"
