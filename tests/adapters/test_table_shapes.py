"""Times, zones, units, second headers and workbooks, as exports really have them."""

from datetime import datetime, timedelta

import pytest
import xlsxwriter
from stream_engine.adapters.tables.table import SAMPLE_ROWS
from support.streams import read_file, save

HOUR = timedelta(hours=1)
TIMES = [datetime(2025, 1, 30, 20) + HOUR * i for i in range(40)]


def table(header, row, times=TIMES):
    """`row` is a template for the start `t`, the end `e`, the row's number `n` and the reading `x`."""
    rows = (row.format(t=t, e=t + HOUR, n=i + 1, x=i % 7 + 0.5) for i, t in enumerate(times))
    return "\n".join([header, *rows]).lstrip("\n") + "\n"


def expected(hours=0, times=TIMES, name="x", key="data"):
    return [(key, (t - HOUR * hours).isoformat(), {name: i % 7 + 0.5}) for i, t in enumerate(times)]


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("date,x", "{t:%Y%m%d%H},{x}"),
        ("valid,x", "{t:%Y%m%d%H},{x}"),
        ("date,x", "{t:%Y%m%d%H:%M},{x}"),
        ("date,x", "{t:%y%m%d%H%M},{x}"),
        ("time,x", "{t:%y%m%d%H%M%S},{x}"),
        ("time,x", "{t:%Y%m%d%H%M%S}000,{x}"),
        ("period,x", "{t:%d.%m.%Y %H:%M} - {e:%d.%m.%Y %H:%M},{x}"),
        ("period,x", "{t:%d/%m/%Y %H:%M:%S} – {e:%d/%m/%Y %H:%M:%S},{x}"),
        ("period,x", "{t:%Y-%m-%dT%H:%M}Z/{e:%Y-%m-%dT%H:%M}Z,{x}"),
        ("period,x", "{t:%Y-%m-%dT%H:%M:%S}+00:00/PT1H,{x}"),
        ("time,x", "{t:%Y-%m-%d %H:%M}-{e:%H:%M},{x}"),
        ("time,x", "{t:%Y-%m-%d %H:%M} to {e:%H:%M},{x}"),
        ("time,x", "{t:%d.%m.%Y - %H:%M},{x}"),
        ("date,hours,x", "{t:%Y-%m-%d},{t:%H:%M} - {e:%H:%M},{x}"),
        ("date,slot,x", "{t:%Y-%m-%d},{t:%H:%M}-{e:%H:%M},{x}"),
        ("date,hour,x", "{t:%Y-%m-%d},{t:%H} - {e:%H},{x}"),
        ("date,from,to,x", "{t:%Y-%m-%d},{t:%H:%M},{e:%H:%M},{x}"),
        ("Date;Time;x", "{t:%d.%m.%Y};{t:%H.%M};{x}"),
        ("Dato;Kl;x", "{t:%d.%m.%Y};{t:%H.%M};{x}"),
        ("Time;Date;x", "{t:%H.%M.%S};{t:%d/%m/%Y};{x}"),
        ("Data;Ora;x", "{t:%d/%m/%Y};{t.hour}.00;{x}"),
        ("time;x", "{t:%d.%m.%Y %H.%M};{x}"),
        ("time;x", "{t:%Y-%m-%d %H.%M.%S};{x}"),
        ("Aika;x", "{t:%d.%m.%Y} klo {t.hour}.00;{x}"),
        ("date,hour,x", "{t:%Y-%m-%d},{t.hour},{x}"),
        ("YYYYMMDD,HH,x", "{t:%Y%m%d},{t.hour},{x}"),
        ("<DATE>,<TIME>,x", "{t:%Y%m%d},{t:%H%M%S},{x}"),
        ("Date,Time,x", "{t:%m/%d/%Y},{t:%H%M},{x}"),
        ("YR,MO,DY,HR,x", "{t:%Y,%m,%d,%H},{x}"),
        ("DD,MM,YY,HH,MM,SS,x", "{t:%d,%m,%y,%H,%M,%S},{x}"),
        ("#YY MM DD hh mm x\n#yr mo dy hr mn m/s", "{t:%Y %m %d %H %M} {x}"),
        ("YY MM DD hh mm x", "{t:%y %m %d %H %M} {x}"),
        ("YEAR,DOY,HR,x", "{t:%Y,%j,%H},{x}"),
        ("Year,Day,HHMM,x", "{t:%Y,%j,%H%M},{x}"),
        ("Year,Month,Day,Time,x", "{t:%Y,%b,%d,%H:%M},{x}"),
        ("Jahr;Monat;Tag;Stunde;x", "{t:%Y;%m;%d;%H};{x}"),
        ('"when","x"', '"{n}","{t}",{x}'),
        ('"time" "x"', '"{n}" "{t}" {x}'),
        ("date\tx", "row{n}\t{t}\t{x}"),
    ],
)
def test_times(tmp_path, header, row):
    result = read_file(save(tmp_path, table(header, row)))
    assert result.rows == expected()
    assert result.faults.total() == header.count("\n")


@pytest.mark.parametrize(
    ("content", "time", "fields"),
    [
        ("ts,x\n2025031400,1\n2025031460,2\n2025031520,3\n2025031580,4\n", "2034-03-03T20:43:20", {"x": 1}),
        ("date,x\n2025031424,1\n2025031501,2\n", "2025-03-15T00:00:00", {"x": 1}),
        ("time,x\n2025-01-01 09:00-05:00,1\n2025-01-01 10:00-05:00,2\n", "2025-01-01T14:00:00", {"x": 1}),
        ("week,x\n2025-01-06 - 2025-01-12,1\n2025-01-13 - 2025-01-19,2\n", "2025-01-06T00:00:00", {"x": 1}),
        ("date,time,x\n2025-01-01,21.35,1\n2025-01-02,20.58,2\n", "2025-01-01T00:00:00", {"x": 1}),
        ("date,hour,x\n2025-01-01,9.50,1\n2025-01-01,10.00,2\n", "2025-01-01T09:30:00", {"x": 1}),
        ("year,mo,dy,HR,min\n2025,1,2,21,3\n2025,1,3,18,4\n", "2025-01-02T00:00:00", {"HR": 21, "min": 3}),
        ("y,m,x\n1,2,3\n2,3,1\n", "NaT", {"y": 1, "m": 2, "x": 3}),
        ("time,Tz\n2025-01-01 00:00,1\n2025-01-01 01:00,2\n", "2025-01-01T00:00:00", {"Tz": 1}),
        ('"a","b"\n"2025-01-01",1,2\n"2025-01-02",3,4\n', "2025-01-01T00:00:00", {"a": 1, "b": 2}),
        ('"a","b"\n"1",5,2\n"2",3,4\n"4",1,1\n', "NaT", {"a": 5, "b": 2}),
        ("time,a\n2025-01-01,1,2\n2025-01-02,3,4\n", "2025-01-01T00:00:00", {"a": 1, "3": 2}),
        ("date,1 Mo,10Y\n2025-01-01,1,2\n2025-01-02,3,4\n", "2025-01-01T00:00:00", {"1 Mo": 1, "10Y": 2}),
    ],
)
def test_what_only_looks_the_same(tmp_path, content, time, fields):
    assert read_file(save(tmp_path, content)).rows[0] == ("data", time, fields)


@pytest.mark.parametrize(
    ("header", "hours"),
    [
        ("lat,utc_offset_seconds,timezone\n1.5,-12600,America/St_Johns\n\ntime,x", -3.5),
        ("# Time zone: Asia/Tokyo\ntime,x", 9),
        ("Station,north\nUTC offset,+05:45\nHeight,3\ntime,x", 5.75),
        ("# tz=-0700\ntime,x", -7),
        ("Source,Time Zone,Local Time Zone\nmodel,-6,-7\ntime,x", -6),
        ("All times are in UTC+2\ntime,x", 2),
        ('"Date Time, GMT-05:00",x', -5),
        ("Time (CET/CEST),x", 1),
        ("time [America/Denver],x", -7),
        ("Timezone,Asia/Tokyo\ntime_utc,x", 0),
        ("Exported 2025-02-03 10:00 CET\ntime,x", 0),
    ],
)
def test_a_zone_that_the_file_states_is_applied_unless_one_is_given(tmp_path, header, hours):
    path = save(tmp_path, table(header, "{t},{x}"))
    assert read_file(path).rows == expected(hours)
    assert read_file(path, timezone="UTC").rows == expected()
    assert read_file(save(tmp_path, table(header, "{t}Z,{x}"))).rows == expected()


def test_an_ambiguous_zone_is_pointed_out(tmp_path):
    assert (
        "'IST' is unknown or ambiguous" in read_file(save(tmp_path, table("TZ: IST\nt,x", "{t},{x}"))).notes
    )


@pytest.mark.parametrize("zones", [("EDT", "EST"), ("-04:00", "-05:00"), ("America/New_York",) * 2])
def test_a_column_of_zones(tmp_path, zones):
    content = "time,timezone,x\n2024-11-03 01:30,{},1\n2024-11-03 01:00,{},2\n".format(*zones)
    rows = read_file(save(tmp_path, content.replace("x\n", f"x\n2024-11-03 01:00,{zones[0]},0\n"))).rows
    assert [time[11:16] for _, time, _ in rows] == ["05:00", "05:30", "06:00"]


@pytest.mark.parametrize(
    ("zones", "hours"),
    [
        (("Asia/Tokyo", "Europe/Rome"), ["03", "10"]),
        (("EST", "EST"), ["17", "17"]),
        (("CST", "CDT"), ["18", "17"]),
    ],
)
@pytest.mark.parametrize("types", ["", "5s,20d,6s,14n\n"])
def test_each_row_is_in_its_own_zone(tmp_path, types, zones, hours):
    lines = [
        f"{key},2024-07-{day:02} 12:00,{zone},1\n"
        for day in range(1, 21)
        for key, zone in zip("ab", zones, strict=True)
    ]
    rows = read_file(save(tmp_path, f"key,time,tz_cd,x\n{types}{''.join(lines)}")).rows
    assert [time[11:13] for _, time, _ in rows] == hours * 20


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["900 W", "1.09 kW", "0", "-2 MW"], [900, 1090, 0, -2e6]),
        (["1.09 kW", "1.2 kW"], [1090, 1200]),
        (["950mV", "1.2V"], [0.95, 1.2]),
        (["0,9 kWh", "1,25 MWh"], [900, 1.25e6]),
        (["512 B", "1.5 KiB", "2 MiB"], [512, 1536, 2 * 1024**2]),
        (["850 µs", "12.5 ms", "1.5 s", "2 min"], [0.00085, 0.0125, 1.5, 120]),
        (["900 g", "1.2 kg"], [900, 1200]),
        (["1013.2 hPa", "998.5 hPa"], [1013.2, 998.5]),
        (["295.1 K", "296 K"], [295.1, 296]),
        (["290.0K", "290.5K"], [290, 290.5]),
        (["950", "1.5K"], [950, 1500]),
        (["1013.0 mb", "998.5 mb"], [1013, 998.5]),
        (["20 °C", "68 °F", "-40°F"], [20, 20, -40]),
        (["68°F"] * SAMPLE_ROWS + ["25°C"], [68] * SAMPLE_ROWS + [77]),
        (["1.5m", "2.5m"], [1.5, 2.5]),
        (["1.39M", "850K", "2.1B", "12"], [1.39e6, 850e3, 2.1e9, 12]),
        (["$1.5B", "$2.5B"], [1.5e9, 2.5e9]),
        (["900 W", "901 W"] * SAMPLE_ROWS + ["1.1 kW"], [900, 901] * SAMPLE_ROWS + [1100]),
        (["900"] * SAMPLE_ROWS + ["1.1K"], [900] * SAMPLE_ROWS + [1100]),
    ],
    ids=lambda cells: str(cells[-1]),
)
@pytest.mark.parametrize("form", ["{1}", "{0};{1}"])
def test_units_are_put_on_one_scale(tmp_path, form, cells, numbers):
    lines = [form.format(*row) for row in [("step", "x"), *enumerate(cells)]]
    result = read_file(save(tmp_path, "\n".join(lines)))
    assert ([fields["x"] for _, _, fields in result.rows], result.faults) == (numbers, {})


def test_a_name_may_show_that_a_suffix_is_a_multiple(tmp_path):
    rows = read_file(save(tmp_path, "volume,lamp\n1.5K,1.5K\n2.5K,2.5K\n")).rows
    assert rows[0][2] == {"volume": 1500, "lamp": 1.5}


@pytest.mark.parametrize(("a", "b"), [("°C", "°F"), ("W", "V")])
def test_keys_may_differ_in_unit(tmp_path, a, b):
    rows = read_file(save(tmp_path, "key,x\n" + f"a,1.5 {a}\nb,2.5 {b}\n" * 3)).rows
    assert [fields["x"] for _, _, fields in rows] == [1.5, 2.5] * 3


def test_one_series_never_mixes_units(tmp_path):
    result = read_file(save(tmp_path, "x\n1.5 W\n2.5 kW\n3.5 V\n"))
    assert ([fields["x"] for _, _, fields in result.rows], result.faults.total()) == ([1.5, 2500], 1)


def test_units_in_a_column_of_their_own(tmp_path):
    rows = read_file(save(tmp_path, "x,unit\n900,W\n1.09,kW\n")).rows
    assert [fields for _, _, fields in rows] == [{"x": 900}, {"x": 1090}]


def test_labels_and_flags_are_not_units(tmp_path):
    cells = [f"{i}.5" for i in range(30)] + ["7.5M"]
    result = read_file(save(tmp_path, "room,bar,x\n" + "".join(f"2B,5 min,{cell}\n" for cell in cells)))
    assert (result.rows[-1][2], result.faults.total()) == ({"x": 29.5}, 1)


@pytest.mark.parametrize("gap", ["", "\n"])
@pytest.mark.parametrize("length", [4, 2 * SAMPLE_ROWS])
@pytest.mark.parametrize(("header", "row"), [("time,B,A", "{t},-1,{x}"), ("b,time,a,", "-1,{t},{x},")])
def test_a_second_header_moves_the_columns(tmp_path, header, row, length, gap):
    times = [TIMES[0] + HOUR * i for i in range(length + 9)]
    content = table("time,a,b", "{t},{x},-1", times[:length]) + gap + table(header, row, times[length:])
    result = read_file(save(tmp_path, content))
    assert [(time, fields["b"]) for _, time, fields in result.rows] == [(t.isoformat(), -1) for t in times]
    assert not result.faults


def test_a_second_header_moves_the_key(tmp_path):
    rows = read_file(save(tmp_path, "key,x\na,1\na,2\nx,key\n3,a\n4,a\n")).rows
    assert rows == [("a", "NaT", {"x": x}) for x in (1, 2, 3, 4)]


@pytest.mark.parametrize("remark", ["\nlogger restarted,ok", "see the note on,x,and others"])
def test_a_remark_among_the_rows_is_no_header(tmp_path, remark):
    lines = table("time,x", "{t},{x}").splitlines()
    result = read_file(save(tmp_path, "\n".join([*lines[:9], remark, *lines[9:]])))
    assert (result.rows, result.faults.total()) == (expected(), 1)


def test_a_second_header_adds_a_column(tmp_path):
    rows = read_file(save(tmp_path, "t,a\n1,5\n2,6\n3,5\n4,6\nt,new,a\n5,9,7\n")).rows
    assert [fields for _, _, fields in rows[3:]] == [{"a": 6, "new": None}, {"a": 7, "new": 9}]


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("\ntime,sun", "{t:%Y-%m-%d},9"),
        ("time,sun", "{t:%Y-%m-%d},9"),
        ("\nDaily\nday,sun,rain,wind", "{t:%Y-%m-%d},9,8,7"),
        ("\nname,height", "n{n},9"),
    ],
)
@pytest.mark.parametrize("length", [3, 40])
def test_a_second_table_is_skipped_and_counted(tmp_path, header, row, length):
    gap = "\n" * header.startswith("\n")
    content = table("time,x", "{t},{x}", TIMES[:9]) + gap + table(header, row, TIMES[:length])
    result = read_file(save(tmp_path, content))
    assert result.rows == expected(times=TIMES[:9])
    assert result.faults["row skipped: it is in a second table, with other columns"] == length


def workbook(path, corner=(0, 0), **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yy hh:mm"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for place, row in enumerate(rows):
                sheet.write_row(corner[0] + place, corner[1], row)
    return path


def cells(times=TIMES, name="x"):
    return [["time", name], *([t, i % 7 + 0.5] for i, t in enumerate(times))]


@pytest.mark.parametrize("corner", [(0, 0), (3, 2)])
@pytest.mark.parametrize(
    "rows",
    [
        cells(),
        [["Boiler log, north"], ["Exported", TIMES[0]], [], *cells()[:9], [], *cells()[9:]],
        [["Date", "Time", "x"], *([t.date(), t.time(), x] for t, x in cells()[1:])],
        [["time", "x"], *([f"{t:%d.%m.%Y %H:%M}", str(x).replace(".", ",")] for t, x in cells()[1:])],
    ],
    ids=["plain", "titles and empty rows", "date and time apart", "as text"],
)
def test_a_workbook(tmp_path, rows, corner):
    result = read_file(workbook(tmp_path / "data.xlsx", corner, notes=[["Read me"]], empty=[], log=rows))
    assert (result.rows, result.faults) == (expected(), {})


def test_sheets_that_follow_on_are_one_series_and_those_side_by_side_are_one_each(tmp_path):
    path = workbook(tmp_path / "data.xlsx", later=cells(TIMES[21:]), earlier=cells(TIMES[:21]))
    assert read_file(path).rows == expected()
    path = workbook(tmp_path / "data.xlsx", a=cells(), b=[row[::-1] for row in cells()])
    assert sorted(read_file(path).rows, key=lambda row: row[0]) == expected(key="a") + expected(key="b")


def test_a_sheet_with_other_columns_is_named_and_can_be_chosen(tmp_path):
    path = workbook(tmp_path / "data.xlsx", daily=cells(TIMES[:5], "y"), hourly=cells())
    assert (read_file(path).rows, "For 'daily'" in read_file(path).notes) == (expected(), True)
    assert read_file(path, values=("y",)).rows == expected(times=TIMES[:5], name="y")
