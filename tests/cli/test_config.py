"""Options from the command line, from variables and from a TOML file."""

import dataclasses
import json
import os
import re
from pathlib import Path

import pytest
import typer
from support.command import records_in, run
from support.streams import save

from stream_engine import UsageError
from stream_engine.cli.arguments import with_options
from stream_engine.cli.config import load_options
from stream_engine.engine.options import BacktestOptions, RunOptions

FIELDS = [field for field in dataclasses.fields(RunOptions) if field.metadata]
CHOICES = {
    "digits": "auto",
    "decimal": ",",
    "fill": "zero",
    "format": "flat",
    "publish": "latest",
    "horizon": "2h",
}
CHOICES |= {"quantile": [0.1, 0.5]}


@pytest.fixture(autouse=True)
def _no_inherited_variables(monkeypatch):
    for name in [name for name in os.environ if name.startswith("STREAM_ENGINE_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def parse(tmp_path, monkeypatch):
    """The options and sources that a command like `run` is given."""

    def parse(*arguments, toml=None, **variables):
        app, given = typer.Typer(), []

        @app.command()
        @with_options(RunOptions)
        def command(options: RunOptions, sources: list[str] | None = typer.Argument(None)):  # noqa: B008
            given.extend([options, sources])

        config = ["--config", str(save(tmp_path, toml, "plant.toml"))] if toml is not None else []
        with monkeypatch.context() as patch:
            for name, text in variables.items():
                patch.setenv(f"STREAM_ENGINE_{name.upper()}", text)
            app([*arguments, *config], standalone_mode=False)
        return given

    return parse


def example(field):
    kind = re.search("tuple|bool|float|int|$", str(field.type))[0]
    return (
        CHOICES.get(field.name)
        or {"tuple": ["a", "b"], "bool": True, "float": 0.5, "int": 7, "": "x y"}[kind]
    )


@pytest.mark.parametrize("field", FIELDS, ids=lambda field: field.name)
def test_every_option_is_a_flag_a_variable_and_a_key(parse, field):
    value, flag = example(field), field.name.replace("_", "-")
    items = value if isinstance(value, list) else [value]
    expected = [RunOptions(**{field.name: tuple(value) if items is value else value}), []]
    assert parse(*(f"--{flag}" if item is True else f"--{flag}={item}" for item in items)) == expected
    assert (
        parse(
            **{
                field.name: json.dumps(items)
                if flag in ("key", "alert", "rename")
                else " ".join(map(str, items))
            }
        )
        == expected
    )
    assert parse(toml=f"{field.name} = {json.dumps(value)}") == expected
    assert parse(toml=f"{flag.upper()} = {json.dumps(value)}") == expected


def test_flags_outrank_variables_and_those_the_file(parse):
    toml = 'lags = 1\ndegree = 1\nwindow = 1\nvalue = ["a", "b"]\ndrift = true\nsource = "a.csv"'
    options, sources = parse("--lags=3", "--value=c", toml=toml, lags="2", degree="2", drift="no", window="")
    assert (options, sources) == (RunOptions(lags=3, degree=2, window=1, value=("c",)), ["a.csv"])
    assert parse(toml=toml, source="b.csv")[1] == ["b.csv"]
    assert parse("c.csv", toml=toml, source="b.csv")[1] == ["c.csv"]


def test_a_higher_layer_cancels_the_opposite_below_it(parse):
    assert parse("--no-state", state="here")[0] == RunOptions(no_state=True)
    assert parse(toml="no_state = true", state="here")[0] == RunOptions(state="here")
    assert parse(toml='state = "here"', no_state="0")[0] == RunOptions(state="here")
    toml = '[[sources]]\naddress = "a.csv"\n[[sinks]]\naddress = "a.jsonl"'
    assert parse("b.csv", "--to=-", toml=toml) == [RunOptions(to=("-",)), ["b.csv"]]


def test_items_with_spaces_in_a_variable(parse):
    options, sources = parse(value='["Adj Close"]', subscribe='{"op": "sub"}', source='["my data.csv"]')
    assert (options.value, options.subscribe, sources) == (
        ("Adj Close",),
        ('{"op": "sub"}',),
        ["my data.csv"],
    )


def test_a_key_is_one_column_unless_it_is_a_list(parse):
    assert parse(key="Sensor Name")[0].key == parse(toml='key = "Sensor Name"')[0].key == ("Sensor Name",)


def test_sections_take_what_they_do_not_set_from_the_top(parse):
    toml = """
        time = "ts"
        level = 0.8
        [[sources]]
        address = "a.csv"
        value = 2
        [[sources]]
        address = "kafka://127.0.0.1/ticks"
        time = "none"
        options = { security.protocol = "ssl", verify = false, note = "a&b c" }
        [[sinks]]
        address = "out.jsonl"
        format = "FLAT"
        [[keys]]
        match = "plant/*"
        horizon = 3
    """
    options, _ = parse("--horizon=9", "--model=naive", toml=toml)
    assert [(address, own.time, own.value) for address, own in options.sources] == [
        ("a.csv", "ts", ("2",)),
        ("kafka://127.0.0.1/ticks?security.protocol=ssl&verify=false&note=a%26b%20c", "none", ()),
    ]
    assert [(address, own.format) for address, own in options.sinks] == [("out.jsonl", "flat")]
    ((pattern, own),) = options.keys
    assert (pattern, own.horizon, own.level, own.model) == ("plant/*", 3, 0.8, "naive")


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_file_as_editors_save_it(parse, end):
    options, _ = parse(toml=f'\ufeff# plant{end}lags = "4"{end}value = "Größe"')
    assert options == RunOptions(lags=4, value=("Größe",))


def test_another_command_takes_its_part_of_the_file(tmp_path):
    path = save(tmp_path, 'horizon = 3\nto = "-"\n[[sinks]]\naddress = "a.csv"', "plant.toml")
    assert load_options(BacktestOptions, {}, path) == (BacktestOptions(horizon=3), [])


@pytest.mark.parametrize(
    ("toml", "cause"),
    [
        ("horizn = 3", "no option 'horizn' here; did you mean 'horizon'"),
        ("[engine]\nhorizon = 3", "no option 'engine'"),
        ('[[keys]]\nmatch = "a"\nstate = "b"', "above the first"),
        ("[[keys]]\nhorizon = 3", 'needs a line match = "..."'),
        ('sinks = ["a.csv"]', "needs a line address"),
        ('[source]\naddress = "a.csv"', "write [[sources]]"),
        ('[[sinks]]\naddress = "a.csv"\noptions = 1', "options must be a table"),
        ('level = "high"', "level must be P"),
        ("horizon = true", "horizon must be N|DURATION"),
        ("lags = 2.5", "lags must be N"),
        ('drift = "maybe"', "true or false"),
        ('format = "wide"', "nested|flat"),
        ("value = [[1]]", "value must be COL"),
        ("every = 1m", "Text goes in quotes"),
        ("source = “mqtt://me:s3cret@127.0.0.1”", "straight quotes"),
        ('source = "C:\\data\\a.csv"', "single quotes"),
        ("lags =\u00a01", "plain spaces"),
        ("lags = 1".encode("utf-16"), "save it as UTF-8"),
        pytest.param("a = " + "[" * 9999, "not valid TOML", id="deep"),
        pytest.param("lags = " + "9" * 9999, "not valid TOML", id="long number"),
        pytest.param("#" * 2**21, "is over", id="huge"),
    ],
)
def test_a_mistake_is_one_line_that_names_the_file(parse, toml, cause):
    with pytest.raises(UsageError, match=rf"\A.*plant\.toml.*{re.escape(cause)}.*\Z") as raised:
        parse(toml=toml)
    assert "s3cret" not in str(raised.value)


def test_a_wrong_variable_or_path_is_named(parse):
    with pytest.raises(UsageError, match="STREAM_ENGINE_LEVEL: level must be P"):
        parse(level="high")
    with pytest.raises(UsageError, match=r"Cannot read none\.toml"):
        parse(config="none.toml")


def test_the_example_in_the_docs_is_valid(parse):
    page = (Path(__file__).parents[2] / "docs" / "command-line.md").read_text()
    options, _ = parse(toml=re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1])
    assert (len(options.sources), len(options.sinks), len(options.keys)) == (2, 2, 2)


def test_a_run_with_several_sources_sinks_and_horizons(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(tmp_path, "a,b\n1,2\n", "boiler.csv")
    save(tmp_path, "c;d\n3,5;4\n", "pump.csv")
    toml = """
        model = "naive"
        sources = [{ address = "boiler.csv", value = "b" }, { address = "pump.csv", value = "c" }]
        sinks = [{ address = "-" }, { address = "flat.jsonl", format = "flat" }]
        keys = [{ match = "p*", horizon = 1 }, { match = "*", horizon = 2 }]
    """
    done = run("run", "--config", save(tmp_path, toml, "plant.toml"))
    nested = {r["key"]: {n: c["value"] for n, c in r["channels"].items()} for r in records_in(done.stdout)}
    assert nested == {"boiler": {"b": [2, 2]}, "pump": {"c": [3.5]}}, done.stderr
    flat = records_in((tmp_path / "flat.jsonl").read_text())
    assert {(row["key"], row.get("value_2")) for row in flat} == {("boiler", 2), ("pump", None)}
