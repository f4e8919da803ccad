"""Tables in JSON, as files and as messages. pandas writes its own layouts."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from stream_engine.adapters.files import json_document
from stream_engine.adapters.messages.decoder import Decoder, Message
from support.streams import payload, read_file, save, summarise

from stream_engine import UsageError
from stream_engine.engine.ports import Reading

pytestmark = pytest.mark.filterwarnings("ignore:.*epoch")

ROWS = range(12)
SECONDS = [1_700_006_400 + 3600 * n for n in ROWS]
MILLISECONDS = [1000 * second for second in SECONDS]
TIMES = [f"2023-11-15T{n:02}:00:00" for n in ROWS]
X, Y = [n % 5 + 0.5 for n in ROWS], [20.0 - n % 3 for n in ROWS]


@pytest.fixture(params=["file", "indented file", "message"])
def read(request, tmp_path):
    def rows(document, **options):
        document = json.loads(document) if type(document) is str else document
        if request.param == "message":
            message = Message(payload(document), "t", 1_800_000_000 * 10**9)
            result = summarise(list(Decoder(Reading(**options)).decode([message])))
        else:
            text = json.dumps(document, indent=2 if "indented" in request.param else None)
            result = read_file(save(tmp_path, text, "t.json"), **options)
        return result.rows

    return rows


def series(key, times=TIMES, **channels):
    return [(key, time, {name: cells[n] for name, cells in channels.items()}) for n, time in enumerate(times)]


def without_topic(rows):
    return [(key.removeprefix("t/"), *rest) for key, *rest in rows]


def frame(times=TIMES):
    return pd.DataFrame({"x": X, "y": Y}, pd.to_datetime(times))


@pytest.mark.parametrize("dates", ["epoch", "iso"])
@pytest.mark.parametrize("orient", ["columns", "index", "split"])
@pytest.mark.parametrize("order", [1, -1])
def test_a_frame_indexed_by_time(read, orient, dates, order):
    assert read(frame()[::order].to_json(orient=orient, date_format=dates)) == series("t", x=X, y=Y)


@pytest.mark.parametrize("name", ["time", "ds", "index"])
@pytest.mark.parametrize("dates", ["epoch", "iso"])
@pytest.mark.parametrize("orient", ["columns", "index", "split", "records", "table"])
def test_a_frame_with_a_column_of_times(read, orient, dates, name):
    table = frame().tz_localize("UTC").reset_index(names=name).rename_axis("row")
    text = table.to_json(orient=orient, date_format="iso" if orient == "table" else dates)
    assert read(text) == series("t", x=X, y=Y)


@pytest.mark.parametrize("dates", ["epoch", "iso"])
def test_a_frames_values_alone(read, dates):
    text = frame().reset_index().to_json(orient="values", date_format=dates)
    assert read(text) == series("t", **{"2": X, "3": Y})


@pytest.mark.parametrize(("orient", "channel"), [("index", "value"), ("split", "x"), ("table", "x")])
def test_a_series(read, orient, channel):
    assert read(frame()["x"].to_json(orient=orient)) == series("t", **{channel: X})


@pytest.mark.parametrize("orient", ["columns", "index", "split", "records", "table", "values"])
def test_a_file_with_no_times(tmp_path, orient):
    text = frame().reset_index(drop=True).to_json(orient=orient)
    rows = read_file(save(tmp_path, text, "t.json")).rows
    assert [list(fields.values()) for _, _, fields in rows] == [[x, y] for x, y in zip(X, Y, strict=True)]


@pytest.mark.parametrize("orient", ["columns", "index", "split"])
@pytest.mark.parametrize("first", [1949, 1975])
def test_milliseconds_before_1980_are_dates_like_the_rest(read, orient, first):
    years = [f"{first + n}-01-01T00:00:00" for n in ROWS]
    assert read(frame(years).to_json(orient=orient)) == series("t", years, x=X, y=Y)


@pytest.mark.parametrize("orient", ["columns", "index", "split", "records", "table"])
def test_a_long_frame_has_a_key_for_each_series(read, orient):
    table = pd.DataFrame({"date": MILLISECONDS * 2, "symbol": np.repeat(["A", "B"], 12), "x": X + Y})
    assert sorted(without_topic(read(table.to_json(orient=orient)))) == series("A", x=X) + series("B", x=Y)
    assert sorted(read(table.to_json(orient=orient), keys=("symbol",))) == series("A", x=X) + series("B", x=Y)


@pytest.mark.parametrize("orient", ["columns", "index", "split", "table"])
def test_an_index_of_two_levels(read, orient):
    text = pd.concat({"A": frame(), "B": frame()}, names=["symbol", "date"]).to_json(orient=orient)
    assert sorted(without_topic(read(text))) == series("A", x=X, y=Y) + series("B", x=X, y=Y)


def test_an_index_in_another_spelling_asks_for_it(read, tmp_path):
    document = {"x": {f"15.11.2023 {n:02}:00": X[n] for n in ROWS}}
    assert read(document, time_format="%d.%m.%Y %H:%M", timezone="UTC") == series("t", x=X)
    result = read_file(save(tmp_path, json.dumps(document), "t.json"))
    assert ["--time-format" in reason for reason in result.faults.elements()] == [True] * 12


def test_a_null_is_a_missing_value(read):
    rows = read({"time": SECONDS, "x": X, "y": [1, None, *Y[2:]]})
    assert [fields.get("y") for _, _, fields in rows] == [1, None, *Y[2:]]


def weather(**more):
    hourly = {"time": [time[:16] for time in TIMES], "x": X}
    return {
        "latitude": 1.5,
        "generationtime_ms": 0.1,
        "hourly_units": {"time": "iso"},
        "hourly": hourly,
    } | more


@pytest.mark.parametrize("zone", [{"utc_offset_seconds": -7200}, {"timezone": "America/Noronha"}])
def test_parallel_arrays_are_in_the_zone_that_their_document_states(read, zone):
    later = [f"2023-11-15T{n + 2:02}:00:00" for n in ROWS]
    assert read(weather(**zone)) == series("t", later, x=X)


def test_each_table_of_a_document_is_a_series_unless_one_is_chosen(read):
    document = weather(daily={"time": ["2023-11-15"], "rain": [3]}, current={"time": TIMES[0], "x": 1})
    assert read(document) == series("t/hourly", x=X) + series("t/daily", TIMES[:1], rain=[3])
    assert read(document, items="hourly") == series("t", x=X)
    assert {key for key, _, _ in read([weather(), weather()])} == {"t/1", "t/2"}


def pairs(*columns):
    return [list(row) for row in zip(*columns, strict=True)]


def records(**columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


LARGE = [1.5e12 + 1e9 * (n * n % 7) for n in ROWS]  # could pass for milliseconds
COUNTER = [1_600_000_000.0 + n * n for n in ROWS]
BAR = {"open": X, "high": [30] * 12, "low": [0] * 12, "close": Y, "volume": X}
ZONED = [f"{time}+00:00" for time in TIMES]
HISTORY = records(state=[*map(str, X)], last_changed=ZONED)
ANSWERS = {
    "labelled pairs": (
        {
            "data": {
                "result": [
                    {"metric": {"__name__": "up", "job": job}, "values": pairs(SECONDS, map(str, cells))}
                    for job, cells in (("a", X), ("b", Y))
                ]
            }
        },
        series("up,job=a", value=X) + series("up,job=b", value=Y),
    ),
    "one labelled series": (
        {"result": [{"metric": {"job": "a"}, "values": pairs(SECONDS, X)}]},
        series("job=a", value=X),
    ),
    "named series": (
        {"series": [{"id": n, "time": SECONDS, "x": X} for n in (1, 2)]},
        series("1", x=X) + series("2", x=X),
    ),
    "named arrays beside their times": (
        {"timestamps": SECONDS, "series": [{"name": "metal", "data": X}, {"name": "wood", "data": Y}]},
        series("t", metal=X, wood=Y),
    ),
    "months": (
        {"metal": {f"2023-{n + 1:02}": X[n] for n in ROWS}},
        series("t", [f"2023-{n + 1:02}-01T00:00:00" for n in ROWS], metal=X),
    ),
    "one labelled pair": (
        {"data": {"result": [{"metric": {"job": "a"}, "value": [SECONDS[0], "0.5"]}]}},
        series("job=a", TIMES[:1], value=X),
    ),
    "pairs with the time last": (
        [
            {"target": "none", "datapoints": []},
            {"target": "a.x", "tags": {"name": "a.x"}, "datapoints": pairs(X, SECONDS)},
            {"target": "a.bytes", "datapoints": pairs(COUNTER, SECONDS)},
        ],
        series("a.x", value=X) + series("a.bytes", value=COUNTER),
    ),
    "pairs side by side": (
        {"prices": pairs(MILLISECONDS, X), "caps": pairs(MILLISECONDS, LARGE)},
        series("t", prices=X, caps=LARGE),
    ),
    "bare pairs": (pairs(SECONDS, X), series("t", value=X)),
    "bars with no names": (pairs(MILLISECONDS, *BAR.values(), MILLISECONDS), series("t", **{"5": Y})),
    "a row of names": ([["time_tag", "x"], *pairs(ZONED, X)], series("t", x=X)),
    "rows under their columns": (
        {
            "results": [
                {
                    "statement_id": 0,
                    "series": [
                        {
                            "name": "air",
                            "tags": {"room": r},
                            "columns": ["time", "x"],
                            "values": pairs(ZONED, X),
                        }
                        for r in "ab"
                    ],
                }
            ]
        },
        series("air,room=a", x=X) + series("air,room=b", x=X),
    ),
    "arrays at several depths": (
        {
            "chart": {
                "result": [
                    {
                        "meta": {"symbol": "A", "price": 3, "gmtoffset": 3600, "ranges": ["1d"] * 12},
                        "timestamp": SECONDS,
                        "indicators": {"quote": [BAR], "adjclose": [{"adjclose": X}]},
                    }
                ],
                "error": None,
            }
        },
        series("t", close=Y),
    ),
    "records that name their series once": (
        [[{"entity_id": name} | HISTORY[0], *HISTORY[1:]] for name in ("sensor.a", "sensor.b")],
        series("t/sensor.a", state=X) + series("t/sensor.b", state=X),
    ),
    "records in an envelope": ({"count": 12, "results": records(t=MILLISECONDS, x=X)}, series("t", x=X)),
    "records by name": (
        {"a": records(ts=MILLISECONDS, value=X), "b": records(ts=MILLISECONDS, value=Y)},
        series("t/a", value=X) + series("t/b", value=Y),
    ),
    "a date and a time of day": (
        {"date": ["2023-11-15"] * 12, "time": [time[11:] for time in TIMES], "x": X},
        series("t", x=X),
    ),
}


@pytest.mark.parametrize("kind", ANSWERS)
def test_the_answers_of_databases_and_services(read, kind):
    document, expected = ANSWERS[kind]
    rows = read(document)
    if kind == "arrays at several depths":  # a file's one series keeps the file's key
        rows = [(key.removesuffix("/A"), *rest) for key, *rest in rows]
    assert without_topic(rows) == without_topic(expected)


@pytest.mark.parametrize(
    ("message", "channels"),
    [
        ({"temp": 1, "gateways": records(time=ZONED, rssi=X)}, {"temp": 1}),
        ({"time": SECONDS[0], "temp": 1, "history": pairs(SECONDS, X)}, {"temp": 1}),
        ({"1": {"temp": 1}, "2": {"temp": 2}}, {"1.temp": 1, "2.temp": 2}),
        ({"40001": 1, "40002": 2}, {"40001": 1, "40002": 2}),
        ({"volts": [1, 2], "amps": [3, 4]}, {"volts.1": 1, "volts.2": 2, "amps.1": 3, "amps.2": 4}),
    ],
)
def test_a_reading_that_carries_arrays_or_numbered_fields_is_one_tick(message, channels):
    result = summarise(list(Decoder(Reading()).decode([Message(payload(message), "t")])))
    assert [fields for _, _, fields in result.rows] == [channels]


def test_a_message_has_a_limit_to_its_rows_and_a_file_has_none(tmp_path):
    document = json.dumps({"time": [*range(SECONDS[0], SECONDS[0] + 70_000)], "x": [1.25] * 70_000})
    assert len(document) > 1 << 20
    assert len(read_file(save(tmp_path, gzip.compress(document.encode()), "t.json.gz")).rows) == 70_000
    message = payload({"time": [*range(SECONDS[0], SECONDS[0] + 20_001)], "x": [1] * 20_001})
    (batch,) = Decoder(Reading()).decode([Message(message, "t")])
    assert ["20,000 ticks" in reason for reason in batch.remarks.faults] == [True]


def test_a_document_too_large_to_hold_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(json_document, "MAX_DOCUMENT_BYTES", 100)
    with pytest.raises(UsageError, match="save it in parts"):
        read_file(save(tmp_path, frame().to_json(), "t.json"))


_NAMES = ["time", "date", "index", "data", "columns", "values", "value", "metric", "name", "tags", "schema"]
_NAMES += ["0", "1", "1700000000", "2023-11-15", "timezone", "sensor_id", "id", "x", "fields", "", "bn", "v"]
_CELLS = [
    None,
    True,
    0,
    2.5,
    86_400_000,
    *SECONDS[:2],
    10**400,
    1e300,
    *TIMES[:2],
    "10:00",
    "",
    "nan",
    "../x",
]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.recursive(
        st.sampled_from(_CELLS),
        lambda inner: (
            st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(_NAMES), inner, max_size=4)
        ),
        max_leaves=20,
    )
)
def test_no_document_stops_the_next_message(document):
    result = summarise(list(Decoder(Reading()).decode([Message(payload(m), "t") for m in (document, 7)])))
    assert result.rows[-1][2]["value"] == 7
