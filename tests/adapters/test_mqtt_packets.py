"""The bulk path's packets beside amqtt's, and redeliveries from a broker that reuses packet ids."""

from types import SimpleNamespace

from amqtt.mqtt.publish import PublishPacket
from hypothesis import given, settings
from hypothesis import strategies as st
from stream_engine.adapters.mqtt.in_flight import InFlight
from stream_engine.adapters.mqtt.packets import Delivery, Framer, delivery, framed, publication

messages = st.tuples(
    st.text("a/é", min_size=1), st.sampled_from([0, 1, 120, 200, 17_000]), st.integers(1, 65535)
)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(messages, max_size=4), st.integers(1, 300))
def test_publications_are_another_implementations_however_the_bytes_are_cut(messages, size):
    sent = [Delivery(topic.encode(), b"x" * n, packet, 1, False, False) for topic, n, packet in messages]
    theirs = [PublishPacket.build(d.topic.decode(), d.payload, d.packet, False, 1, False) for d in sent]
    data = b"".join(publication(d.topic, d.payload, d.packet, 1, False) for d in sent)
    assert data == b"".join(packet.to_bytes() for packet in theirs)
    framer = Framer()
    packets = [packet for start in range(0, len(data), size) for packet in framer.feed(data[start:][:size])]
    assert [delivery(first, body, False) for first, body in packets] == sent


def test_properties_are_passed_over():
    properties = b"\x03" + (197).to_bytes(2) + b"t" * 197
    ((first, body),) = Framer().feed(framed(0x3B, b"\0\1a\0\7\xc8\x01" + properties + b"21.4"))
    assert delivery(first, body, True) == Delivery(b"a", b"21.4", 7, 1, again=True, retained=True)


def same(again):
    return Delivery(b"a", b"21.4", 1, 1, again, False)


def test_an_equal_message_under_a_reused_id_is_a_repeat_only_while_the_first_is_unsettled():
    link, in_flight = SimpleNamespace(settled=0), InFlight({})
    assert [in_flight.is_repeat(link, same(again=False)) for _ in range(2)] == [False, False]
    assert in_flight.reuses_ids
    link.settled = 1
    unsettled = in_flight.changes()
    link.settled = 2
    settled = unsettled | in_flight.changes()

    later = SimpleNamespace(settled=0)
    assert InFlight(unsettled).is_repeat(later, same(again=True))
    assert not InFlight(unsettled).is_repeat(later, same(again=False))
    assert not InFlight(settled).is_repeat(later, same(again=True))
