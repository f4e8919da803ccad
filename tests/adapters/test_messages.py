import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from stream_engine.adapters.messages.decoder import Decoder, Message
from stream_engine.adapters.messages.payloads import split_lines
from support.streams import batches_of, engine_for, forecasts, payload, processed, stamp, summarise

from stream_engine.engine.keys import series
from stream_engine.engine.limits import MAX_MESSAGE_BYTES
from stream_engine.engine.ports import Reading


def read(*messages, **reading):
    return summarise(batches_of(messages, **reading))


@pytest.mark.parametrize(
    ("message", "fields"),
    [
        (b"21.4", {"value": 21.4}),
        (b'{"a": 1},', {"a": 1}),
        (b" +21. ", {"value": 21}),
        ({"value": "21.5"}, {"value": 21.5}),
        ({"value": [1, 2]}, {"value.1": 1, "value.2": 2}),
        ({"temperature": 21.4, "state": "ON", "open": True}, {"temperature": 21.4}),
        ({"ENERGY": {"Power": 41.5, "Day": 2}}, {"ENERGY.Power": 41.5, "ENERGY.Day": 2}),
        ({"trade_id": 7, "seq": 3, "last_seen": 1700000000123, "x": 1}, {"x": 1}),
        ({"response_time": 0.2, "NO": 4}, {"response_time": 0.2, "NO": 4}),
        ({"open": 1, "high": 3, "low": 1, "close": 2, "volume": 9}, {"close": 2}),
        ({"ENERGY": {"Power": [1, "2"]}, "ids": [*range(9)]}, {"ENERGY.Power.1": 1, "ENERGY.Power.2": 2}),
        (b'{"a": 1e999, "b": 1, "c": "1_000"}', {"b": 1}),
        (b'\xef\xbb\xbf{"a": 1}\0', {"a": 1}),
        (b'{"a": NaN, "b": 1, "c": -Infinity}', {"b": 1}),
    ],
)
def test_channels(message, fields):
    assert read(message).rows == [("topic", "NaT", fields)]


@pytest.mark.parametrize(
    ("time", "expected"),
    [
        ("2024-01-14T18:03:15", "2024-01-14T18:03:15"),
        ("2024-01-14 18:03:15.123456789+02:00", "2024-01-14T16:03:15.123456789"),
        ("2024/01/14 18:03:15", "2024-01-14T18:03:15"),
        (1641667732350000001, "2022-01-08T18:48:52.350000001"),
        (1612881528123, "2021-02-09T14:38:48.123000000"),
        (1612881528.1, "2021-02-09T14:38:48.100000000"),
        ("1612881528", "2021-02-09T14:38:48"),
        (12.5, "12.5"),
        ("1.25e-05", "1.25e-05"),
    ],
)
def test_times(time, expected):
    assert read({"Time": time, "value": 1}).rows == [("topic", expected, {"value": 1})]


def test_an_unquoted_fraction_of_a_second_keeps_every_digit():
    message = b'{"time": 1641667732.350000001, "value": 1.5}'
    assert read(message).rows == [("topic", "2022-01-08T18:48:52.350000001", {"value": 1.5})]


def test_options_name_fields_in_any_case():
    message = {"Tags": {"Host": 7}, "at": "14/01/2024", "A": 1, "b": 2, "c": 3}
    result = read(
        message, keys=("tags.host",), time="AT", time_format="%d/%m/%Y", values=("a",), inputs=("c",)
    )
    assert result.rows == [("7", "2024-01-14T00:00:00", {"a": 1, "c": 3})]


def test_an_array_is_several_ticks_and_a_bad_one_spoils_no_other():
    result = read([{"key": "a", "value": 1}, "junk", 2])
    assert result.rows == [("a", "NaT", {"value": 1}), ("topic", "NaT", {"value": 2})]
    assert result.faults.total() == 1


def test_arrival_is_the_default_time_but_does_not_drive_the_clock():
    (batch,) = Decoder(Reading()).decode([Message(b"1", "topic", arrival=1_700_000_000 * 10**9)])
    assert summarise([batch]).rows[0][1] == "2023-11-14T22:13:20"
    assert not batch.ticks[0].own_times


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (b"", "not JSON"),
        (b"unavailable", "not JSON"),
        (b'{"a": "\xff"}', "not JSON"),
        ({"state": "ON"}, "no number"),
        ({"time": "noon", "value": 1}, "unreadable time"),
        ({"time": "9999-01-01", "value": 1}, "unreadable time"),
        ({"key": [1], "value": 1}, "array"),
        pytest.param(b"1" * (MAX_MESSAGE_BYTES + 1), "larger", id="huge"),
        pytest.param(b'{"a":' * 9 + b"1" + b"}" * 9, "nested", id="deep"),
        pytest.param(b"[" * 100_000, "nested", id="bottomless"),
        ({f"f{i}": i for i in range(1001)}, "more than"),
        pytest.param({f"f{i}": "" for i in range(10_001)}, "10,000 fields", id="wide"),
        pytest.param([1] * 20_001, "20,000 ticks", id="many"),
        pytest.param([{f"f{i}": i} for i in range(3000)], "1,000 fields", id="growing"),
        pytest.param({"n" * 400_000: {f"f{i}": i for i in range(30_000)}}, "no number", id="long name"),
    ],
)
def test_a_bad_message_is_counted_and_the_stream_goes_on(message, reason):
    result = read(1, message, 2)
    assert [fields for _, _, fields in result.rows] == [{"value": 1}, {"value": 2}]
    assert [reason in fault for fault in result.faults.elements()] == [True]


def test_fields_that_come_and_go_share_one_run():
    (batch,) = batches_of([{"a": 1}, {"b": 2}] * 50)
    assert [(ticks.channels, len(ticks.values)) for ticks in batch.ticks] == [(("a",), 1), (("a", "b"), 99)]


def test_a_new_field_joins_at_its_tick_however_the_batches_fall():
    messages = [{"a": i % 5} | ({"b": i} if i > 50 and i % 2 else {}) for i in range(100)]
    whole = forecasts(messages)
    assert [list(record["channels"]) for record in whole] == [["a"]] * 51 + [["a", "b"]] * 49
    assert whole == forecasts(messages, batch_values=7)


def test_many_narrow_ticks_of_a_wide_key_are_answered_in_bounded_parts(monkeypatch):
    messages = [{"a": 1, "b": 2}, [{"time": stamp(i + i // 40), "a": i % 5} for i in range(100)]]
    whole = forecasts(messages)
    monkeypatch.setattr(series, "FORECASTS_AT_ONCE", 60)
    assert (
        max(len(records.times) for records in processed(engine_for(horizon=3), *batches_of(messages))) == 10
    )
    assert forecasts(messages) == whole


_CELLS = {
    "key": st.sampled_from(["a", "b", "", 7]),
    "time": st.sampled_from([1700000000, 5, 1.5, "2024-10-27T02:30:00", "2024-01-01T00:00:00Z", "noon"]),
    "x": st.sampled_from([1.5, 2, "3", None, True, "off", 10**400, [1]]),
    "y": st.floats(),
    "last_seen": st.sampled_from([3, 1700000000]),
}
_OBJECTS = st.fixed_dictionaries({"y": st.integers(0, 9)}, optional={n: _CELLS[n] for n in ("key", "time")})


@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    _OBJECTS | st.fixed_dictionaries({}, optional=_CELLS) | st.integers(0, 9),
    st.fixed_dictionaries({}, optional=_CELLS),
    st.sampled_from([{}, {"inputs": ("x",)}, {"timezone": "Europe/Rome"}, {"keys": ("none",)}]),
    st.sampled_from([None, 1_800_000_000 * 10**9]),
)
def test_the_short_cut_for_like_messages_changes_nothing(usual, changes, options, arrival):
    odd = {name: changes.get(name, cell) for name, cell in usual.items()} if type(usual) is dict else 0.5
    messages = [Message(payload(m), f"t{i % 3}", arrival) for i, m in enumerate([usual] * 39 + [odd, usual])]
    quick = summarise(list(Decoder(Reading(**options)).decode(messages)))
    assert quick == summarise([Decoder(Reading(**options)).batch(iter(messages))])
    quick, plain = (Decoder(Reading(**options), remembers=True) for _ in range(2))
    for part in (messages[:1], messages, messages[:39]):
        assert summarise([quick.backlog(iter([part]))]) == summarise([plain.batch(iter(part))])


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["key", "time", "value", "t", "x"]), inner, max_size=4)
    ),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(json_values | st.binary(max_size=12), max_size=4))
def test_no_message_stops_the_next(messages):
    assert forecasts([*messages, {"key": "last one", "x": 1}])[-1]["channels"]["x"]["observed"] == 1


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 20))
def test_lines_do_not_depend_on_chunks(size):
    text = b"\xef\xbb\xbf1\r\n\n22\r333\n  \n4444"
    chunks = [text[start : start + size] for start in range(0, len(text), size)]
    assert sum(split_lines([*chunks, b""]), []) == [b"1", b"22", b"333", b"4444"]  # noqa: RUF017
    assert sum(split_lines(chunks), []) == [b"1", b"22", b"333"]  # noqa: RUF017


def test_a_large_chunk_has_all_of_its_lines():
    lines = [b"%d" % number for number in range(50_000)]
    assert [*split_lines([b"\r\n".join([*lines, b"12"])])] == [lines]


def test_an_endless_line_is_not_held():
    ((long, short),) = split_lines([b"x" * MAX_MESSAGE_BYTES] * 5 + [b"\n1\n"])
    assert (len(long), short) == (MAX_MESSAGE_BYTES + 1, b"1")


def test_a_flood_of_keys_comes_in_several_batches():
    batches = batches_of([{"key": f"k{number}", "value": 1} for number in range(12_000)])
    assert [len(batch.ticks) for batch in batches] == [10_000, 2000]
