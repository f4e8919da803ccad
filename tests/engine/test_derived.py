"""Derived columns, against numpy and pandas."""

import json
import math

import numpy as np
import pandas as pd
import pytest
from stream_engine.adapters.messages.decoder import Decoder, Message
from support.command import records_in, run
from support.streams import as_json, payload, processed, stamp

from stream_engine import forecasts
from stream_engine.engine.core import Engine
from stream_engine.engine.expressions import Malformed, evaluate, parse
from stream_engine.engine.options import RunOptions, from_keywords
from stream_engine.engine.plan import make_plan
from stream_engine.errors import UsageError
from stream_engine.runtime.assembly import reading_for

NAN = math.nan
OF_BARS = [
    "n=count()",
    "vwap=vwap(price,size)",
    "rv=realised_variance(price)",
    "high=max(price)",
    "range=high - min(price)",
    "size=sum(size)",
    "move=log(price / first(price))",
]


def trades(count=600):
    random = np.random.default_rng(0)
    times = pd.Timestamp("2024-01-05", tz="UTC") + pd.to_timedelta(random.integers(1, 9, count).cumsum(), "s")
    prices = (100 + random.normal(size=count).cumsum() / 10).round(2)
    return pd.DataFrame({"time": times, "price": prices, "size": random.integers(1, 50, count)})


def as_messages(frame):
    return json.loads(frame.to_json(orient="records", date_format="iso"))


def observed(records):
    return [{name: channel["observed"] for name, channel in r["channels"].items()} for r in records]


def learn(messages, size=10_000, store=None, **given):
    """The records of messages in batches of that size. With a `store`, each batch has a new engine."""
    options = from_keywords(RunOptions, {"model": "naive"} | given, "run")
    plan = make_plan(options, options.named_columns)
    decoder, engine, records = Decoder(reading_for(options, plan)), Engine(plan), []
    for start in range(0, len(messages), size):
        engine = engine if store is None else Engine(plan, store.get)
        for batch in decoder.decode(Message(payload(m), "a") for m in messages[start : start + size]):
            records += as_json(processed(engine, batch))
        if store is not None:
            store.update(engine.changes())
    return records


def column(messages, name, **options):
    return [row.get(name) for row in observed(learn(messages, **options))]


async def from_file(path, **options):
    found = [record async for record in forecasts(path, model="naive", **options)]
    return pd.DataFrame(
        [{name: each.observed for name, each in r.channels.items()} for r in found], dtype=float
    )


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("(a+b)/2", 2.5),
        ("a - b - 1", -2),
        ("12 / a / b", 2),
        ("-a^2 + 2**-1", -3.5),
        ("a^b^2", 512),
        ("1e-1 * abs(a-b) + .5", 0.6),
        ("max(a, b) + min(a, 0) + sign(-b) + sqrt(a*8) + LOG(exp(a))", 8),
        ("(a >= 2) + (a == b)", 1),
        ("Adj Close * env.temp.1 - `x=y` / '2'", 33),
        ("a / (b - 3)", NAN),
        ("1 / (1 / (b - 3))", NAN),
        ("log(a - 2)", NAN),
        ("9 ^ 9 ^ 9 ^ a", NAN),
        ("(gap > 1) + gap ^ 0", NAN),
    ],
)
def test_arithmetic(text, value):
    given = {"a": 2, "b": 3, "Adj Close": 5, "env.temp.1": 7, "x=y": 8, "2": 4, "gap": NAN}
    columns = {name: np.array([number], float) for name, number in given.items()}
    assert evaluate(parse(text, {}), columns) == pytest.approx([value], nan_ok=True)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("(a+b", "ends where '\\)' should be"),
        ("a +* b", "has '\\*' where a column"),
        ("a[0]", "in quotes"),
        ("open('x').read()", "no function 'open'"),
        ("vwap(a)", "takes 2"),
        ("sum(max(a))", "inside another"),
        ("(" * 40 + "a" + ")" * 40, "nested over"),
        ("+".join("a" * 120), "over 200 parts"),
    ],
)
def test_a_bad_expression_is_explained(text, said):
    with pytest.raises(Malformed, match=said):
        parse(text, {})


@pytest.mark.parametrize(
    ("values", "said"),
    [
        (["mid=(bid+ask/2"], "neither a column nor an expression"),
        (["n=count()"], "add --every"),
        (["x=" + "a+" * 10_000], "over 512 characters"),
        (["x0=a", *(f"x{n + 1}=x{n}*x{n}" for n in range(60))], "over 200 parts"),
    ],
)
def test_a_stream_refuses_one_at_its_start(values, said):
    with pytest.raises(UsageError, match=said):
        learn([], value=values)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
async def test_bars_agree_with_pandas(suffix, tmp_path):
    frame, path = trades(), tmp_path / f"trades.{suffix}"
    if suffix == "jsonl":
        frame.to_json(path, orient="records", lines=True, date_format="iso")
    else:
        getattr(frame, f"to_{suffix}")(path, index=False)
    frame = frame.assign(paid=frame.price * frame["size"], squared=np.log(frame.price).diff() ** 2)
    bars = frame.resample("1min", on="time")
    expected = {
        "n": bars.size(),
        "vwap": bars.paid.sum() / bars["size"].sum(),
        "rv": bars.squared.sum(),
        "high": bars.price.max(),
        "range": bars.price.max() - bars.price.min(),
        "size": bars["size"].sum(),
        "move": np.log(bars.price.last() / bars.price.first()),
    }
    found = await from_file(path, value=OF_BARS, every="1m")
    assert list(found) == list(expected)
    np.testing.assert_allclose(found, pd.DataFrame(expected), rtol=1e-9, atol=1e-15)


def test_an_empty_bar_has_no_activity_and_the_last_price():
    ticks = [
        {"time": stamp(m), "price": p, "size": s}
        for m, p, s in [(0, 9, 1), (0.5, 5, 3), (2, 7, 0), (3, 7, 1)]
    ]
    _, empty, no_size = observed(learn(ticks + ticks[-1:] * 8, value=OF_BARS, every="1m"))
    assert empty == {"n": 0, "vwap": 5, "rv": 0, "high": 5, "range": 0, "size": 0, "move": 0}
    assert no_size["vwap"] is None


def test_realised_variance_leaves_out_the_night_of_a_session():
    ticks = [
        {"time": stamp(m), "price": p} for m, p in [(10, 1), (40, 2), (4330, 50), (4360, 100), (5770, 1)]
    ]
    found = column(ticks, "rv", value="rv=realised_variance(price)", every="1h", session="00:00-01:00")
    assert found == pytest.approx([math.log(2) ** 2] * 2)


def test_operands_that_come_in_separate_messages_are_held_for_a_day():
    fields = [{"volts": 230}, {"amps": 2}, {"amps": 3}, {"volts": 200}, {"amps": None}, {"volts": 100}]
    ticks = [{"time": stamp(minute)} | each for minute, each in enumerate(fields)]
    ticks.append({"time": stamp(1500), "volts": 100})
    assert column(ticks, "power", value="power=volts*amps") == [460, 690, 600, None, 300, None]


def test_an_operand_that_comes_with_the_others_is_not_held():
    ticks = [{"v": 2, "a": a} for a in (1, 2, 3, None, 5, -999, 7, 8, *[None] * 20)]
    found = column(ticks, "p", value="p=v*a", missing="a=-999")
    assert found == [2, 4, 6, None, 10, None, 14, 16, *[None] * 20]


@pytest.mark.parametrize("every", ["auto", "1m"])
def test_batches_and_restarts_change_nothing(every):
    ticks, random = as_messages(trades(200)), np.random.default_rng(1)
    for tick in ticks:
        tick.pop(random.choice(["price", "size", "neither"]), None)
    values = ["paid=price*size", "x=exp(log(price)/3)", *OF_BARS * (every != "auto")]
    options = {"value": values, "input": "y=price/size", "every": every, "horizon": 2}
    whole = learn(ticks, **options)
    assert len(whole) > 10
    assert learn(ticks, 1, **options) == learn(ticks, 7, {}, **options) == whole


def test_a_stored_key_follows_new_expressions_and_steps():
    ticks, store = as_messages(trades()), {}
    learn(ticks[:300], store=store, value=OF_BARS, every="1m")
    later = learn(ticks[300:], store=store, value=["n=count()", "vwap=min(price)"], every="5m")
    whole = learn(ticks, value=["n=count()", "vwap=min(price)"], every="5m")
    assert observed(later)[1:] == observed(whole)[1 - len(later) :]
    assert observed(later)[0]["n"] == observed(whole)[-len(later)]["n"]


def test_in_a_join_each_member_has_its_own_and_one_can_name_several():
    ticks = [
        {"key": key, "time": stamp(minute + 0.1 * place), "bid": bid + minute, "ask": bid + minute + 2}
        for minute in range(3)
        for place, (key, bid) in enumerate([("x/1", 10), ("y", 30), ("y", 40)])
    ]
    values = ["mid=(bid+ask)/2", "n=count()", 'gap=y.bid - "x/1.ask"']
    last = observed(learn(ticks, value=values, every="1m", join="pair=x/1,y"))[-1]
    assert last == {"x/1.mid": 12, "y.mid": 42, "x/1.n": 1, "y.n": 2, "gap": 28}


@pytest.mark.parametrize("name", ["Adj Close", "a.b", "a=b", "T=20", "cpu{mode=idle}", "P=1 (bar)"])
async def test_a_column_with_an_odd_name_is_still_that_column(name, tmp_path):
    frame = pd.DataFrame({name: [5.5, 6.5], "b": [1.5, 2.5]})
    frame.to_csv(path := tmp_path / "odd.csv", index=False)
    values = [name, f'twice=2*"{name}"']
    expected = {name: [5.5, 6.5], "twice": [11, 13]}
    assert (await from_file(path, value=values)).to_dict("list") == expected
    assert pd.DataFrame(observed(learn(as_messages(frame), value=values))).to_dict("list") == expected


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_a_derived_input_changes_no_default_channel(suffix, tmp_path):
    frame, path = (
        pd.DataFrame({"open": [2.5] * 3, "high": 4.5, "low": 1.5, "close": 3.5}),
        tmp_path / f"a.{suffix}",
    )
    frame.to_csv(path, index=False) if suffix == "csv" else frame.to_json(path, orient="records", lines=True)
    done = run("run", path, "--input", "range=(high-low)/close", "--dry-run")
    assert b"channels 'close'; inputs 'range';" in done.stdout


@pytest.mark.parametrize(
    ("value", "said"), [("x=prise*2", "'prise' is not a column"), ("x=2/10", "in quotes")]
)
async def test_a_file_names_the_mistake(value, said, tmp_path):
    trades(9).to_csv(path := tmp_path / "a.csv", index=False)
    with pytest.raises(UsageError, match=said):
        await from_file(path, value=value)


def test_each_source_in_toml_has_its_own_and_a_replay_remembers_them(tmp_path):
    (tmp_path / "a.csv").write_text("w,v\n1000,230.5\n2000,231.5\n")
    (tmp_path / "b.csv").write_text("w,v\n3,230.5\n4,231.5\n")
    sections = {"a": '{ power = "w / 1000" }', "b": '["power=w", "v"]'}
    text = "".join(f"[[sources]]\naddress = '{tmp_path / n}.csv'\nvalue = {v}\n" for n, v in sections.items())
    (tmp_path / "job.toml").write_text(text)
    live = records_in(run("run", "--config", tmp_path / "job.toml", "--record", tmp_path / "r").stdout)
    found = observed(sorted(live, key=lambda record: record["key"]))
    assert found == [{"power": 1}, {"power": 2}, {"power": 3, "v": 230.5}, {"power": 4, "v": 231.5}]
    assert records_in(run("run", tmp_path / "r").stdout) == live
    anew = records_in(run("run", tmp_path / "r", "--value", "power", "--value", "half=w/2").stdout)
    assert {"power": 1, "half": 500} in observed(anew)


def test_a_known_future_from_another_file_reaches_a_derived_channel(tmp_path):
    heat = np.random.default_rng(0).normal(size=312).round(2)
    frame = pd.DataFrame({"time": [stamp(60 * n) for n in range(312)], "v": 230, "a": 5 + heat, "heat": heat})
    frame[["time", "v", "a"]][:300].to_csv(meter := tmp_path / "meter.csv", index=False)
    frame[["time", "heat"]].to_csv(weather := tmp_path / "weather.csv", index=False)
    last = records_in(run("run", meter, weather, "--value", "p=v*a", "--future", "heat").stdout)[-1]
    assert last["channels"]["p"]["value"][:3] == pytest.approx(230 * (5 + heat[300:303]), rel=0.05)


def test_backtest_scores_a_derived_input_against_none(tmp_path):
    a, b = np.random.default_rng(0).normal(size=(2, 800))
    pd.DataFrame({"y": np.roll(a * b, 1) / 2, "a": a, "b": b}).to_csv(path := tmp_path / "a.csv", index=False)
    done = run("backtest", path, "--value", "z=2*y", "--input", "u=a*b", "--horizon", "1", "--json")
    (channel,) = json.loads(done.stdout)["channels"]
    helped, alone = (model["overall"]["skill"] for model in channel["models"])
    assert channel["channel"] == "z"
    assert helped > 0.7 > alone


@pytest.mark.parametrize("kind", ["csv", "parquet", "jsonl", "json"])
@pytest.mark.parametrize(
    ("words", "flow"), [(("buy", "sell"), "side"), (("B", "S"), "side"), ((True, False), "(2*side-1)")]
)
def test_a_trades_side_may_be_a_word(tmp_path, kind, words, flow):
    frame, path = trades(), tmp_path / f"trades.{kind}"
    bought = np.random.default_rng(1).random(len(frame)) < 0.5
    frame["side"] = np.where(bought, *words)
    if "json" in kind:
        frame.to_json(path, orient="records", date_format="iso", lines=kind == "jsonl")
    else:
        getattr(frame, f"to_{kind}")(path, index=False)
    done = run("run", path, "--every", "5m", "--model", "naive", "--value", f"flow=sum({flow}*size)")
    wanted = (frame["size"] * np.where(bought, 1, -1)).set_axis(frame["time"]).resample("5min").sum()
    assert observed(records_in(done.stdout)) == [{"flow": each} for each in wanted]
    assert "there are channels 'flow'" in done.stderr
