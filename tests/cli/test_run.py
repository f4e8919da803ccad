import json
import subprocess
import sys

import pytest
from support.command import records_in, run
from support.streams import forecasts, json_lines, save, sine_ticks

TICKS = sine_ticks(60)
CSV = "time,a,b\n" + "".join(f"{tick['time']},{tick['value']},{i}\n" for i, tick in enumerate(TICKS))


@pytest.fixture
def data(tmp_path):
    return save(tmp_path, CSV)


def test_a_file_gives_one_record_a_row_with_its_channels_together(data):
    done = run("run", data)
    records = records_in(done.stdout)
    assert done.returncode == 0
    assert [(r["key"], r["seq"], r["time"]) for r in records] == [
        ("data", i + 1, t["time"]) for i, t in enumerate(TICKS)
    ]
    assert {name: len(channel["value"]) for name, channel in records[-1]["channels"].items()} == {
        "a": 12,
        "b": 12,
    }
    assert "Time: 'time'; key: 'data'; channels: 'a', 'b'." in done.stderr
    assert "60 s apart" in done.stderr


def test_standard_input_goes_on_past_bad_lines_and_logs_few():
    done = run("run", "-", "--horizon", 3, stdin=json_lines([*TICKS[:9], *[b"{oops"] * 500, *TICKS[9:]]))
    assert (done.returncode, records_in(done.stdout)) == (0, forecasts(TICKS))
    assert "500 x message skipped" in done.stderr
    assert done.stderr.count("skipped") == 2


def test_standard_input_takes_indented_json():
    done = run("run", "-", "--horizon", 3, stdin=json.dumps(TICKS, indent=2).encode())
    assert (done.returncode, records_in(done.stdout)) == (0, forecasts(TICKS))


def test_options_come_from_variables_unless_given(data, tmp_path):
    settings = {
        "HORIZON": "2",
        "LEVEL": "0.5",
        "EVERY": "tick",
        "VALUE": "B",
        "TO": str(tmp_path / "out.jsonl"),
    }
    run("run", data, "--level", 0.8, variables={f"STREAM_ENGINE_{k}": v for k, v in settings.items()})
    last = records_in((tmp_path / "out.jsonl").read_text())[-1]
    assert (last["level"], last["step"], list(last["channels"])) == (0.8, None, ["b"])
    assert len(last["channels"]["b"]["value"]) == 2


def test_a_dry_run_reports_and_writes_nothing(tmp_path):
    done = run("run", save(tmp_path, CSV + "Total,1,2\n"), "--dry-run", "--to", tmp_path / "out.csv")
    assert b"'data': 60 ticks; channels 'a', 'b'; clock: ticks are 60 s apart" in done.stdout
    assert b"1 x row skipped: no readable time" in done.stdout
    assert not (tmp_path / "out.csv").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("{data} --horizn 3", "--horizon"),
        ("{data} --horizon 0", "horizon must be"),
        ("{data} --model best", "choose one of"),
        ("{data} --every 5x", "not a duration"),
        ("{data} --time-format %Q", "strptime pattern"),
        ("{data} --encoding klingon", "--encoding"),
        ("{data} --value c --to {folder}/kept.csv", "choose from 'time', 'a', 'b'"),
        ("{data} --value a --input A", "given twice"),
        ("{data} --to {folder}/link.csv", "also the input"),
        ("{folder}/*.csv --to {folder}/kept.csv", "also the input"),
        ("{data} --to {folder}/new.csv --to {folder}/./new.csv", "also another output"),
        ("{data} --to {folder}/out.txt", ".jsonl, .csv, .parquet or .lp"),
        ("{data} --to {folder}/none/out.csv", "no folder"),
        ("{folder}/none.csv", "no file"),
        ("ftp://me:s3cret@127.0.0.1/a", "mqtt://"),
        ("mqtt:/me:s3cret@127.0.0.1/a", "no file"),
    ],
)
def test_misuse_is_one_line_and_harms_no_file(data, tmp_path, arguments, cause):
    (tmp_path / "link.csv").symlink_to(data)
    kept = save(tmp_path, "kept", "kept.csv")
    done = run(
        "run", *(word.format(data=data, folder=tmp_path) for word in arguments.split()), stdin=CSV.encode()
    )
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, b"", 1), done.stderr
    assert cause in done.stderr
    assert "s3cret" not in done.stderr
    assert (data.read_text(), kept.read_text()) == (CSV, "kept")


def test_a_source_with_nothing_usable_fails():
    done = run("run", "-", "--key", "site", stdin=json_lines(TICKS))
    assert done.returncode == 1
    assert "no field 'site'" in done.stderr


def test_help_loads_no_heavy_library():
    script = "import sys, stream_engine.cli.main; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert not {"numpy", "numba", "duckdb", "pyarrow", "aiomqtt", "river", "rich"} & set(loaded.split())
    assert b"--dry-run" in run("run", "--help").stdout
