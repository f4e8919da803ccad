"""Which columns are taken as time, key and channels."""

import random

import pytest
from stream_engine.adapters.tables.table import SAMPLE_ROWS
from support.streams import read_file, save, stamp

from stream_engine import UsageError

BARS = [(10, 12, 9, 11), (11, 14, 11, 13), (13, 13, 8, 9), (9, 10, 9, 10)]


def csv(header, rows):
    return "".join(",".join(map(str, row)) + "\n" for row in ([[header]] if header else []) + list(rows))


def bars(header):
    return csv(
        header,
        ((1609459200000 + i * 60000, *bar, 5, 1609459259999 + i * 60000) for i, bar in enumerate(BARS)),
    )


@pytest.mark.parametrize(
    ("content", "time", "first"),
    [
        ("1.5\n2.5\n", "NaT", {"1": 1.5}),
        ("3,1\n1,2\n2,0\n", "NaT", {"1": 3, "2": 1}),
        (",0\n0,5\n1,6\n", "NaT", {"0": 5}),
        ("temp\n1,5\n2\n2,25\n", "NaT", {"temp": 1.5}),
        ("t,x\n0.5,7\n1.0,6\n1.5,8\n", "0.5", {"x": 7}),
        ("T,response_time\n5,7\n3,9\n4,8\n", "NaT", {"T": 5, "response_time": 7}),
        ("clock,x\n10:00:01,7\n10:00:02,6\n", "36001.0", {"x": 7}),
        ("sensor,x\n1,7\n2,6\n1,5\n2,4\n", "NaT", {"sensor": 1, "x": 7}),
        ("x,note,Date\n7,fog,20240131\n8,sun,20240201\n", "2024-01-31T00:00:00", {"x": 7}),
        ("Date,Time,x\n01/31/1988,24:00,7\n02/01/1988,01:00,8\n", "1988-02-01T00:00:00", {"x": 7}),
        ("ts,x\n1641667732350000001,7\n", "2022-01-08T18:48:52.350000001", {"x": 7}),
        ("ts,x\n1641667732.000000001,7\n", "2022-01-08T18:48:52.000000001", {"x": 7}),
        ("ts,x\n2024-01-01 02:00:00.123456789 +0200,7\n", "2024-01-01T00:00:00.123456789", {"x": 7}),
        (bars("open_time,Open,High,Low,Close,Volume,close_time"), "2021-01-01T00:00:00", {"Close": 11}),
        ("date,x\n13-Jan-65,7\n", "1965-01-13T00:00:00", {"x": 7}),
        ("8,5.5,1704067200\n9,5.2,1704067201\n10,5.9,1704067209\n", "2024-01-01T00:00:00", {"2": 5.5}),
        (bars(None), "2021-01-01T00:00:00", {"5": 11}),
        (
            "time,a,received_at\n1609459200,7,1609459201\n1609459260,5,1609459262\n",
            "2021-01-01T00:00:00",
            {"a": 7},
        ),
        (csv("Otwarcie,Najwyzszy,Najnizszy,Zamkniecie", BARS), "NaT", {"Zamkniecie": 11}),
        (csv("Zuletzt,Eröffn.,Hoch,Tief", ((c, *rest) for *rest, c in BARS)), "NaT", {"Zuletzt": 11}),
        ("a,b,c,d\n2,9,0,3\n3,9,0,4\n4,9,0,5\n", "NaT", {"a": 2, "b": 9, "c": 0, "d": 3}),
        (
            "3344556677,5.5,1704067200000\n3344556678,5.2,1704067200400\n3344556679,5,1704067200900\n",
            "2024-01-01T00:00:00",
            {"2": 5.5},
        ),
        (",result,table,_time,_value\n,,0,2024-01-01T00:00:00Z,7\n", "2024-01-01T00:00:00", {"_value": 7}),
        ("Jan 13, 2024\t1,234,567,890.5\n", "2024-01-13T00:00:00", {"2": 1234567890.5}),
        ("0,1\n" + "0.5,2.5\n" * 9, "NaT", {"0": 0.5, "1": 2.5}),
        ("100 200\n105 190\n101 170\n", "NaT", {"1": 100, "2": 200}),
        ("# x y\n1.0e+00 -2.5e+00\n3.0e+00 4.0e+00\n", "NaT", {"x": 1, "y": -2.5}),
        ("sales\n100 200\n105 190\n101 170\n", "NaT", {"sales": 100200}),
        ("1,5 2,5\n1,6 2,7\n1,4 2,2\n", "NaT", {"1": 1.5, "2": 2.5}),
        ("1 200\n987\n1 170\n", "NaT", {"1": 1200}),
        ("Valeur\n4 002,51\n4 102,5\n", "NaT", {"Valeur": 4002.51}),
        ("time,x\n45352.04167,7\n45352.08333,6\n", "2024-03-01T01:00:00", {"x": 7}),
        ("time,x\n34200.017459,7\n34200.189607,6\n", "34200.017459", {"x": 7}),
    ],
)
def test_defaults(tmp_path, content, time, first):
    assert read_file(save(tmp_path, content)).rows[0] == ("data", time, first)


def test_options_in_any_case_and_a_note_on_what_was_taken(tmp_path):
    path = save(tmp_path, "Site,When,A,B,C\nx,5,1,2,3\n")
    result = read_file(path, keys=("site",), time="WHEN", values=("c",), inputs=("a",))
    assert result.rows == [("x", "5.0", {"C": 3, "A": 1})]
    assert result.notes == "Time: 'When' (a plain number); key: column 'Site'; channels: 'C'; inputs: 'A'."


@pytest.mark.parametrize(("meaning", "time"), [("days", "2024-03-01T06:00:00"), ("number", "45352.25")])
def test_times_that_could_be_spreadsheet_days_need_a_decision(tmp_path, meaning, time):
    path = save(tmp_path, "time,x\n45352.25,7\n45352.5,6\n")
    with pytest.raises(UsageError, match=f"--time-format {meaning}"):
        read_file(path)
    assert read_file(path, time_format=meaning).rows[0][1] == time


def test_two_tickers_as_yfinance_saves_them(tmp_path):
    parts = ("Close", "High", "Low", "Open")
    header = (
        "Price," + ",".join(f"{part},{part}" for part in parts) + "\nTicker" + ",A,B" * 4 + "\nDate" + "," * 8
    )
    rows = (
        (stamp(i), *(x * k for x in (c, h, low, o) for k in (1, 2))) for i, (o, h, low, c) in enumerate(BARS)
    )
    result = read_file(save(tmp_path, csv(header, rows)), time="date")
    assert (result.rows[0][2], result.faults) == ({"Close (A)": 11, "Close (B)": 22}, {})


def test_a_short_row_between_spaces_is_not_one_number(tmp_path):
    result = read_file(save(tmp_path, "1 5 3\n100 200\n4 2 6\n3 7 1\n"))
    assert ([fields["1"] for _, _, fields in result.rows], result.faults.total()) == ([1, 4, 3], 1)


def test_missing_cells_are_missing_and_junk_is_counted(tmp_path):
    cells = ["1.5", "", ".", "NA", "?", "inf", "2", "3", '"1,5"', "4.5"]
    result = read_file(save(tmp_path, csv("a,b", ((cell, 0) for cell in cells))))
    assert [fields["a"] for _, _, fields in result.rows] == [1.5, *[None] * 5, 2, 3, None, 4.5]
    assert result.faults == {"unreadable cell taken as missing": 1}


def test_a_column_that_starts_below_the_sample_is_a_channel(tmp_path):
    path = save(tmp_path, csv("a,b", [(1, "")] * (SAMPLE_ROWS + 5) + [(1, 2)]))
    assert read_file(path).rows[-1][2] == {"a": 1, "b": 2}


def test_shuffled_rows_are_sorted_but_one_late_row_stays(tmp_path):
    minutes = random.Random(0).sample(range(60), 60)
    for given, expected in ((minutes, range(60)), ([1, 3, 2, 4], [1, 3, 2, 4])):
        rows = read_file(save(tmp_path, csv("time,x", ((stamp(i), i) for i in given)))).rows
        assert [fields["x"] for _, _, fields in rows] == list(expected)


@pytest.mark.parametrize(
    ("content", "name", "column"),
    [
        (csv("time,room,x", ((stamp(i // 2), "ab"[i % 2], i) for i in range(9))), "a.csv", "room"),
        (csv("Symbol,x", [("a", 1)] * (2 * SAMPLE_ROWS) + [("b", 2)]), "a.csv", "Symbol"),
        (csv("time,room,x", ((stamp(i), "ab"[i < 3], i) for i in (3, 4, 5, 0, 1, 2))), "a.csv", "room"),
        (csv("t,firm,x", ((i, firm, 1) for firm in "ab" for i in range(SAMPLE_ROWS + 9))), "a.csv", "firm"),
    ],
    ids=["interleaved", "in blocks", "time restarts", "below the sample"],
)
def test_several_series_get_a_key_each(tmp_path, content, name, column):
    path = save(tmp_path, content, name)
    assert read_file(path).rows == read_file(path, keys=(column,)).rows
    assert f"told apart by '{column}'" in read_file(path).notes
    assert {key for key, _, _ in read_file(path, keys=(column,)).rows} == {"a", "b"}
    assert {key for key, _, _ in read_file(path, keys=("none",)).rows} == {"a"}


@pytest.mark.parametrize("option", [{"keys": ("z",)}, {"time": "z"}, {"values": ("z",)}, {"inputs": ("z",)}])
@pytest.mark.parametrize(("content", "name"), [("a,b\n1,2\n", "t.csv"), ('{"a":1,"b":2}', "t.jsonl")])
def test_a_wrong_column_lists_the_right_ones(tmp_path, content, name, option):
    with pytest.raises(UsageError, match="'z' is not a column; choose from 'a', 'b'"):
        read_file(save(tmp_path, content, name), **option)


def test_names_and_paths_stay_text(tmp_path):
    save(tmp_path, "other\n9\n", "it's 1.csv")
    path = save(tmp_path, '"x\'); DROP TABLE sample; --"\n1\n', "it's [1].csv")
    assert read_file(path).rows == [("it's [1]", "NaT", {"x'); DROP TABLE sample; --": 1})]


def sales(days, shops=(1, 2), items=(1, 2, 3)):
    return [
        (stamp(1440 * d), s, i, 100 * s + 10 * i + d % 7) for s in shops for i in items for d in range(days)
    ]


@pytest.mark.parametrize("header", ["date,store,item,sales", "date,branch,article,sales"])
@pytest.mark.parametrize("order", [list, sorted])
@pytest.mark.parametrize("days", [20, SAMPLE_ROWS + 50])
def test_a_key_of_two_columns_is_given_or_found(tmp_path, header, order, days):
    rows = order(sales(days))
    path = save(tmp_path, csv(header, rows))
    expected = [(f"{shop}/{item}", day[:-1], {"sales": sold}) for day, shop, item, sold in rows]
    assert read_file(path).rows == read_file(path, keys=tuple(header.split(",")[1:3])).rows == expected


def test_more_keys_at_one_time_than_the_sample_has_rows(tmp_path):
    path = save(tmp_path, csv("date,store,item,sales", sorted(sales(3, range(60), range(50)))))
    assert len({key for key, _, _ in read_file(path).rows}) == 3000


def test_half_of_a_key_is_pointed_out(tmp_path):
    result = read_file(save(tmp_path, csv("date,store,item,sales", sales(9))), keys=("store",))
    assert "its rows differ in 'item'" in result.notes
    assert (result.rows[0][0], result.rows[0][2]) == ("1", {"sales": 110})


@pytest.mark.parametrize("name", ["size", "order_id", "sensor", "period"])
def test_numbers_that_tell_rows_of_one_time_apart_need_not_be_a_key(tmp_path, name):
    noise = random.Random(1)
    rows = ((stamp(i // 4), i % 4 if name == "period" else noise.randrange(900), i / 2) for i in range(400))
    assert {key for key, _, _ in read_file(save(tmp_path, csv(f"time,{name},x", rows))).rows} == {"data"}


@pytest.mark.parametrize("keys", [(), ("entity_id",)])
@pytest.mark.parametrize("switchings", [30, SAMPLE_ROWS + 30])
def test_a_key_with_words_is_skipped_and_one_with_numbers_is_read(tmp_path, keys, switchings):
    rows = [("door", ["open", "shut"][i % 2], stamp(i)) for i in range(switchings)]
    rows += [("attic", i / 2, stamp(i + 0.5)) for i in range(5)]
    result = read_file(save(tmp_path, csv("entity_id,state,last_changed", rows)), keys=keys)
    assert [(key, fields) for key, _, fields in result.rows] == [
        ("attic", {"state": i / 2}) for i in range(5)
    ]
    assert result.faults == {"row skipped: no readable number": switchings}


def test_counters_are_left_out_and_ramps_stay(tmp_path):
    rows = ((i + 1, stamp(i), 700 + i, i % 16, 40 + i, 9 + i, i * i % 5) for i in range(40))
    path = save(tmp_path, csv("Lfd,time,RECORD,counter,disk_gb,energy_counter,count", rows))
    assert list(read_file(path).rows[0][2]) == ["disk_gb", "energy_counter", "count"]


def test_a_bar_without_its_open_still_gives_only_the_close(tmp_path):
    path = save(tmp_path, csv("Open,High,Low,Close", BARS))
    assert read_file(path, ignored=("open",)).rows[0][2] == {"Close": 11}


def test_ignored_columns(tmp_path):
    path = save(tmp_path, "Key,Time,a,RSSI,qc_1,qc_2\nk,5,1,2,3,4\n")
    assert read_file(path, ignored=("rssi", "QC_*", "key", "time", "z*")).rows == [("data", "NaT", {"a": 1})]
    with pytest.raises(UsageError, match="--ignore 'rsi' is not a column; choose from 'Key', "):
        read_file(path, ignored=("rsi",))
