"""A file as people really save it gives what the clean one does, or a message that names the cause."""

import gzip
import json
import re
from datetime import datetime, timedelta

import pyarrow as pa
import pyarrow.parquet
import pytest
from support.streams import json_lines, read_file, save

from stream_engine import StreamEngineError, UsageError

ROWS = [(datetime(2024, 1, 10) + timedelta(hours=13 * i), i / 4 - 1.25, 1200.5 + i) for i in range(12)]
EXPECTED = [("data", time.isoformat(), {"temp": temp, "load": load}) for time, temp, load in ROWS]
OBJECTS = [{"time": time, **fields} for _, time, fields in EXPECTED]


def table(time="%Y-%m-%d %H:%M:%S", number=str, separator=",", rows=ROWS, header=("time", "temp", "load")):
    spell = time if callable(time) else lambda moment: moment.strftime(time)
    lines = [header, *((spell(moment), *map(number, numbers)) for moment, *numbers in rows)]
    return "".join(separator.join(line) + "\n" for line in lines)


def epoch(scale):
    return lambda moment: str(int((moment - datetime(1970, 1, 1)).total_seconds()) * scale)


def german(number):
    return f"{number:,}".translate(str.maketrans(",.", ".,"))


CLEAN = table()
SPELLINGS = {
    "clean": CLEAN,
    "tabs": table(separator="\t"),
    "spaces after commas": table(separator=", "),
    "aligned with spaces": table("  %Y-%m-%dT%H:%M:%S", "{:9}".format, " "),
    "degrees": table(number="{} °C".format),
    "decimal commas": table(separator=";", number=german),
    "dollars and thousands": table(number=lambda n: f'"${n:,}"' if n >= 0 else f"(${-n})"),
    "quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "trailing separators": CLEAN.replace("\n", ",\n") + ",,,\n",
    "empty rows": CLEAN.replace("\n", "\n\n  \n"),
    "title": "Boiler log\n\nExported,2024-02-01,\n" + CLEAN,
    "details and comments": "Site,north\nUnit,two,old,model\n# a, b, c\n" + CLEAN,
    "groups above the header": ",boiler,boiler\n" + CLEAN,
    "newest first": table(rows=ROWS[::-1]),
    "row numbers and ids": "".join(
        f"{i or ''},{i * 7 or 'trade_id'},{line}\n" for i, line in enumerate(CLEAN.splitlines())
    ),
    "offsets": table(lambda moment: f"{moment + timedelta(hours=2):%Y-%m-%dT%H:%M}+02:00"),
    "day first": table("%d/%m/%Y %H:%M"),
    "month first": table("%m/%d/%y %I:%M %p"),
    "dots": table("%d.%m.%Y %H:%M:%S"),
    "month names": table("%d %b %Y %H:%M"),
    "weekdays and commas": table('"%a, %d %b %Y, %I:%M%p"'),
    "with GMT": table(lambda moment: f"{moment + timedelta(hours=1):%d.%m.%Y %H:%M:%S}.000 GMT+0100"),
    "a column for each part": table("%Y,%m,%d,%H", header=("Year", "Month", "Day", "Hour", "temp", "load")),
    "spreadsheet days": table(
        lambda moment: f"{(moment - datetime(1899, 12, 30)) / timedelta(days=1):.6f}",
        header=("Date", "temp", "load"),
    ),
    "other currencies": table(number=lambda n: f"R$ {n}" if n > 9 else f"{n}₹".replace("1", "１")),
    "compact": table("%Y%m%d%H%M"),
    "date and time apart": table("%Y/%m/%d,%H:%M", header=("Date", "Hour", "temp", "load")),
    **{f"epoch x {scale}": table(epoch(scale)) for scale in (1, 10**3, 10**6, 10**9)},
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_csv_spellings(tmp_path, spelling):
    result = read_file(save(tmp_path, SPELLINGS[spelling]))
    assert (result.rows, result.faults) == (EXPECTED, {})


def parquet_bytes():
    stream = pa.BufferOutputStream()
    pyarrow.parquet.write_table(pa.table(list(zip(*ROWS, strict=True)), ["time", "temp", "load"]), stream)
    return bytes(stream.getvalue())


@pytest.mark.parametrize("compression", ["", ".gz", ".zst"])
@pytest.mark.parametrize("suffix", [".CSV", ".jsonl", ".parquet"])
def test_formats(tmp_path, suffix, compression):
    content = {".CSV": CLEAN.encode(), ".jsonl": json_lines(OBJECTS), ".parquet": parquet_bytes()}[suffix]
    if compression:
        content = pa.compress(content, {".gz": "gzip", ".zst": "zstd"}[compression], asbytes=True)
    assert read_file(save(tmp_path, content, f"data{suffix}{compression}"), batch_values=6).rows == EXPECTED


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (json.dumps(OBJECTS, indent=2), {}),
        ("\ufeff" + json.dumps(OBJECTS[::-1], indent="\t").replace("\n", "\r\n"), {}),
        (json.dumps([{**fields, "note": "x" * 100_000} for fields in OBJECTS]), {}),
        ("\n".join(json.dumps(fields, indent=2) for fields in OBJECTS), {}),
        (json.dumps({"status": "ok", "data": OBJECTS}, indent=2), {"items": "data"}),
    ],
    ids=["indented", "windows", "larger than a message", "as jq prints", "in an envelope"],
)
def test_json_documents(tmp_path, content, options):
    result = read_file(save(tmp_path, content, "data.json"), **options)
    assert (result.rows, result.faults) == (EXPECTED, {})


def test_a_broken_first_line_does_not_make_a_document(tmp_path):
    result = read_file(save(tmp_path, b'{"time": "20\n' + json_lines(OBJECTS), "data.jsonl"))
    assert (result.rows, result.faults.total()) == (EXPECTED, 1)


def test_a_dot_before_three_digits_beside_german_dates_needs_a_decision(tmp_path):
    path = save(tmp_path, "Datum;Umsatz\n13.01.2024;4.003\n14.01.2024;3.768\n")
    with pytest.raises(UsageError, match="--decimal"):
        read_file(path)
    assert read_file(path, decimal=",").rows[0][2] == {"Umsatz": 4003}


def test_json_lines_newest_first(tmp_path):
    assert read_file(save(tmp_path, json_lines(OBJECTS[::-1]), "data.jsonl")).rows == EXPECTED


@pytest.mark.parametrize(
    "bad",
    [
        b"Total,1,2",
        b"2024-01-11 00:00:00,1,234.5,6",
        b"2024-01-11 00:00:00,error,#VALUE!",
        b'2024-01-11 00:00:00,"oops,x',
        b"s,degC,kW",
    ],
)
@pytest.mark.parametrize("place", [1, 6, 13])
def test_a_bad_row_is_counted_and_spoils_no_other(tmp_path, bad, place):
    lines = CLEAN.encode().splitlines()
    result = read_file(save(tmp_path, b"\n".join([*lines[:place], bad, *lines[place:]])))
    assert (result.rows, result.faults.total()) == (EXPECTED, 1)


@pytest.mark.parametrize(
    ("content", "name", "option", "remedy"),
    [
        (table("%d/%m/%Y %H:%M", rows=ROWS[:3]), "data.csv", "--time-format", {"time_format": "%d/%m/%Y"}),
        (table("%Hh%M on %j of %Y"), "data.csv", "--time-format", {"time_format": "%Hh%M on %j of %Y"}),
        (CLEAN.encode("utf-16"), "data.csv", "--encoding", {"encoding": "utf-16"}),
        (("Größe\n" + CLEAN).encode("cp1252"), "data.csv", "--encoding", {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16-le"), "data.csv", "--encoding", {"encoding": "utf-16-le"}),
        (
            (CLEAN + "\n" * 200_000 + "Größe").encode("cp1252"),
            "data.csv",
            "--encoding",
            {"encoding": "cp1252"},
        ),
        (json_lines(OBJECTS).decode().encode("utf-16"), "data.jsonl", "--encoding", {"encoding": "utf-16"}),
    ],
    ids=lambda value: value if isinstance(value, str) and value.startswith("--") else "",
)
def test_an_unclear_file_names_the_option_that_reads_it(tmp_path, content, name, option, remedy):
    path = save(tmp_path, content, name)
    with pytest.raises(UsageError, match=option):
        read_file(path)
    rows = read_file(path, **remedy).rows
    assert rows == EXPECTED[: max(3, len(rows))]


@pytest.mark.parametrize(("decimal", "first"), [(",", 1.234), (".", 1234)])
def test_a_comma_before_three_digits_needs_a_decision(tmp_path, decimal, first):
    path = save(tmp_path, "a;b\n1,234;7\n2,345;8\n")
    with pytest.raises(UsageError, match="--decimal"):
        read_file(path)
    assert read_file(path, decimal=decimal).rows[0][2] == {"a": first, "b": 7}


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (b"", "a.csv"),
        (b"time,value\n", "a.csv"),
        (b"some\nwords\n", "a.csv"),
        (b"[\n  {\n  }\n]", "a.json"),
        (b"not parquet", "a.parquet"),
        (gzip.compress(CLEAN.encode())[:-20], "a.csv.gz"),
        (b"plain", "a.jsonl.gz"),
        (b"PK", "a.xlsx"),
        (b"x\n1\n" * 50_000 + b"9" * 3_000_000 + b"\n", "a.csv"),
    ],
    ids=range(9),
)
def test_a_useless_file_is_named_in_one_line(tmp_path, content, name):
    with pytest.raises(StreamEngineError, match=rf"\ACannot read '.*{name}': .*\Z"):
        read_file(save(tmp_path, content, name))
