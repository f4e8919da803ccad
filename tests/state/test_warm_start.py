"""A history, as other programs export it, is learnt once and carried on by the live feed."""

import asyncio
import gzip
import json
import math
from contextlib import aclosing
from datetime import timedelta
from pathlib import Path

import pytest
from support.brokers import Broker
from support.command import PATIENCE, finish, records_in, run, started, wait_for_log
from support.streams import START, json_lines

from stream_engine import UsageError, forecasts

PAST, STEP = 120, 300


def level(i, phase=0):
    return round(50 + 10 * math.sin(i / 5 + phase) + i * 7919 % 13 / 10, 2)


def seconds(i):
    return int(START.timestamp()) + STEP * i


def iso(i, late=0.0):
    return f"{START + timedelta(seconds=STEP * i + late):%Y-%m-%dT%H:%M:%S.%f}"[:-3] + "Z"


def lines(header, row, end="\n"):
    return end.join([header, *map(row, range(PAST)), ""])


def zigbee(i):
    return {
        "key": "zigbee2mqtt/living_room",
        "time": iso(i),
        "temperature": level(i),
        "humidity": level(i, 1),
    }


def meter(i):
    return {"key": "home/load", "time": iso(i), "value": level(i)}


def telegraf(i):
    fields = {"used": level(i), "free": level(i, 1)}
    return {"name": "disk", "tags": {"name": "sda", "path": "/"}, "fields": fields, "timestamp": seconds(i)}


def home_assistant():
    def states(i):
        lost = f"sensor.living_room_temperature,unavailable,{iso(i, -100)}\n" * (i % 9 == 0)
        return f"{lost}sensor.living_room_temperature,{level(i)},{iso(i)}"

    return (
        lines(
            "entity_id,state,last_changed",
            lambda i: f"binary_sensor.door,{'on' if i % 2 else 'off'},{iso(i)}",
        )
        + "".join(f"{states(i)}\n" for i in range(PAST))
        + "".join(f"sensor.living_room_humidity,{level(i, 1)},{iso(i, 0.003)}\n" for i in range(PAST))
    )


def flux(annotated):
    notes = (
        "#group,false,false,true,true,false,false,true,true,true,true\r\n"
        "#datatype,string,long,dateTime:RFC3339,dateTime:RFC3339,dateTime:RFC3339,double,string,string,string,"
        "string\r\n#default,_result,,,,,,,,,\r\n"
    )
    header = notes * annotated + ",result,table,_start,_stop,_time,_value,_field,_measurement,name,path"
    return "\r\n".join(
        lines(
            header,
            lambda i, n=n, f=f: f",,{n},{iso(0)},{iso(999)},{iso(i)},{level(i, n)},{f},disk,sda,/",
            "\r\n",
        )
        for n, f in enumerate(["used", "free"])
    )


def prometheus():
    series = [
        {
            "metric": {"__name__": "watts", "instance": f"{host}:9100", "job": "node"},
            "values": [[seconds(i), str(level(i, phase))] for i in range(PAST)],
        }
        for phase, host in enumerate(["load", "other"])
    ]
    return json.dumps({"status": "success", "data": {"resultType": "matrix", "result": series}})


def periods():
    rows = [
        {"start": 1000 * seconds(i), "end": 1000 * seconds(i + 1), "min": 0, "mean": level(i)}
        for i in range(PAST)
    ]
    return json.dumps({"id": 1, "type": "result", "result": {"sensor.load": rows}}, indent=1)


LOAD = "sensor.load -> home/load"
EXPORTS = {
    "history.csv": (home_assistant(), zigbee, "sensor.{room}_{what} -> zigbee2mqtt/{room}[{what}]"),
    "one-entity.csv": (
        lines("entity_id,state,last_changed", lambda i: f"sensor.load,{level(i)},{iso(i)}"),
        meter,
        LOAD,
    ),
    "rest.json": (
        json.dumps(
            [
                [
                    {"entity_id": "sensor.load", "state": str(level(i)), "last_changed": iso(i)}
                    for i in range(PAST)
                ]
            ]
        ),
        meter,
        LOAD,
    ),
    "statistics.tsv": (
        lines(
            "statistic_id\tunit\tstart\tmin\tmax\tmean\tsum\tstate",
            lambda i: (
                f"sensor.load\tW\t{START + timedelta(seconds=STEP * i):%Y-%m-%d %H:%M}\t0\t99\t{level(i)}\t\t"
            ),
        ),
        meter,
        LOAD,
    ),
    "statistics.json": (periods(), meter, LOAD),
    "energy.csv": (
        f"entity_id,type,unit,{','.join(map(iso, range(PAST)))}\n"
        f"sensor.load,grid_consumption,kWh,{','.join(str(level(i) / 4) for i in range(PAST))}\n",
        meter,
        f"{LOAD} * 4",
    ),
    "influx-1.csv": (
        lines(
            "name,time,used,free,name,path",
            lambda i: f"disk,{seconds(i)}000000000,{level(i)},{level(i, 1)},sda,/",
        ),
        telegraf,
        (),
    ),
    "influx-1-grouped.csv.gz": (
        lines(
            "name,tags,time,used,free", lambda i: f'disk,"name=sda,path=/",{iso(i)},{level(i)},{level(i, 1)}'
        )
        + lines("name,tags,time,load1", lambda i: f"system,host=a,{iso(i)},1"),
        telegraf,
        (),
    ),
    "influx-1-home-assistant.csv": (
        lines(
            "name,tags,time,domain,entity_id,friendly_name_str,value",
            lambda i: f"W,,{seconds(i)}000000000,sensor,load,Load,{level(i)}",
        ),
        meter,
        "W,*entity_id={name} -> home/{name}",
    ),
    "influx-1-from-a-spreadsheet.csv": (
        lines("name;time;used;free;name;path", lambda i: f"disk;{iso(i)};{level(i)};{level(i, 1)};sda;/")
        .replace(".", ",")
        .replace(",000Z", "Z")
        + f"disk;{iso(PAST, -1)};n/a;;sda;/\n",
        telegraf,
        (),
    ),
    "influx-1-below-a-title.csv": (
        "sep=,\nDisks\n\n"
        + lines("name ,time,used,free,name,path", lambda i: f"disk ,{iso(i)},{level(i)},{level(i, 1)},sda,/"),
        telegraf,
        (),
    ),
    "influx-2.csv": (flux(annotated=True), telegraf, ()),
    "influx-2-plain.csv": (flux(annotated=False), telegraf, ()),
    "prometheus.json": (prometheus(), meter, "watts,instance={host}:9100,* -> home/{host}"),
    "table.csv": (
        lines("Date,Watts", lambda i: f"{iso(i)},{level(i)}"),
        meter,
        "[Watts] -> home/load[value]",
    ),
}


async def carried_on(feed, start, **options):
    Path("feed.jsonl").write_bytes(json_lines(map(feed, range(start, PAST + 3))))
    return [record async for record in forecasts("feed.jsonl", horizon=3, **options)]


@pytest.mark.parametrize("name", EXPORTS)
async def test_an_export_teaches_what_the_feed_itself_would_have(name):
    text, feed, rename = EXPORTS[name]
    Path(name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
    warm = await carried_on(feed, PAST, history=name, rename=rename)
    assert [(record.seq, record.ready) for record in warm] == [(PAST + n, True) for n in (1, 2, 3)]
    assert warm == (await carried_on(feed, 0))[-3:]


async def test_channels_are_spelt_and_chosen_as_the_source_names_them():
    Path("past.csv").write_text(flux(annotated=True))
    warm = await carried_on(telegraf, PAST, history="past.csv", value="Used")
    assert list(warm[0].channels) == ["Used"]
    assert warm == (await carried_on(telegraf, 0, value="Used"))[-3:]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("one-entity.csv", {"value": "kw=value/1000"}),
        ("influx-2.csv", {"value": "share=used/(used+free)"}),
        ("influx-2.csv", {"value": "used", "input": "spare=2*free"}),
    ],
)
async def test_derived_columns_are_made_of_the_history_too(name, options):
    text, feed, rename = EXPORTS[name]
    Path(name).write_text(text)
    warm = await carried_on(feed, PAST, history=name, rename=rename, **options)
    assert warm == (await carried_on(feed, 0, **options))[-3:]


async def test_recent_states_take_over_from_the_statistics_that_they_overlap():
    Path("old.csv").write_text(
        lines("statistic_id,start,mean", lambda i: f"sensor.load,{iso(i)},{level(i) * (i < 80)}")
    )
    rows = (f"sensor.load,{level(i)},{iso(i)}\n" for i in range(80, PAST))
    Path("new.csv").write_text("entity_id,state,last_changed\n" + "".join(rows))
    warm = await carried_on(meter, PAST, history=["new.csv", "old.csv"], rename=LOAD)
    assert warm == (await carried_on(meter, 0))[-3:]


async def test_a_meters_statistic_is_its_reading_at_the_end_of_the_period():
    Path("past.csv").write_text(
        lines("statistic_id,start,mean,state", lambda i: f"sensor.load,{iso(i)},,{i}")
    )
    Path("feed.jsonl").write_bytes(json_lines([{"key": "home/load", "time": iso(PAST, -1), "value": -1}]))
    found = forecasts("feed.jsonl", history="past.csv", rename=LOAD, every="5m")
    assert [record async for record in found] == []  # older than the last reading, and not the first of a bar


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"rename": "sensor.lod -> home/load"}, r"gives no channel.*has 'sensor.load\[state\]'"),
        ({"rename": "sensor.load = home/load"}, "is not understood"),
        ({"rename": "sensor.load -> home/load * nan"}, "is not understood"),
        ({"rename": "sensor.* -> home/{x}"}, "has {x} after the arrow"),
        ({"history": "absent.csv"}, "no file 'absent.csv'"),
        ({"history": (), "rename": LOAD}, "name its file with --history"),
        ({"to": "past.csv"}, "is also the input"),
    ],
)
async def test_a_mistake_is_named_before_anything_is_learnt(options, said):
    Path("past.csv").write_text(EXPORTS["one-entity.csv"][0])
    with pytest.raises(UsageError, match=said):
        await carried_on(meter, PAST, **{"history": "past.csv"} | options)


def test_it_is_learnt_once_and_again_only_after_a_reset():
    Path("past.csv").write_text(
        lines("when;meter;W", lambda i: f"{START + timedelta(seconds=STEP * i):%d/%m/%Y %H:%M};7;{i}")
    )
    Path("run.toml").write_text(
        'state = "state"\n[[sources]]\naddress = "-"\nrename = "7[W] -> home/load[value]"\n'
        'history = { address = "past.csv", key = "meter", time_format = "%d/%m/%Y" }\n'
    )

    def seq_of(i):
        done = run("run", "--config", "run.toml", stdin=json_lines([meter(i)]))
        (record,) = records_in(done.stdout)
        return record["seq"], "Reading the history" in done.stderr

    assert "'home/load': 120 ticks" in run("run", "--config", "run.toml", "--dry-run").stdout.decode()
    assert [seq_of(PAST), seq_of(PAST + 1)] == [(PAST + 1, True), (PAST + 2, False)]
    assert run("state", "reset", "state", "home/load").returncode == 0
    assert seq_of(PAST) == (PAST + 1, True)
    Path("past.csv").unlink()
    assert seq_of(PAST + 1) == (PAST + 2, False)


@pytest.mark.parametrize("state", [["--state", "state"], []])
def test_a_recording_replays_without_the_history(state):
    Path("past.csv").write_text(EXPORTS["one-entity.csv"][0])
    options = ["--history", "past.csv", "--rename", LOAD, "--record", "ticks.rec", *state]
    live = run("run", "-", *options, stdin=json_lines([meter(PAST)])).stdout
    assert records_in(live)[0]["seq"] == PAST + 1
    assert run("run", "ticks.rec").stdout == live


async def test_the_bars_that_an_old_history_leaves_open_are_not_published():
    rows = (f"sensor.load,{level(i)},{iso(i)}\n" for i in [*range(PAST), PAST + 40, PAST + 41])
    Path("past.csv").write_text("entity_id,state,last_changed\n" + "".join(rows))

    async def feed():
        yield 5.0
        await asyncio.Event().wait()

    async with aclosing(
        forecasts(feed(), history="past.csv", every="1s", stale="1s", state="state")
    ) as records:
        assert (await asyncio.wait_for(anext(records), PATIENCE)).channels["value"].observed == 5


def test_a_kill_half_way_loses_neither_the_history_nor_the_ticks_that_came_meanwhile(tmp_path):
    count = 150_000
    rows = (f"sensor.load,{level(i)},{seconds(i)}\n" for i in range(count))
    Path("past.csv").write_text("entity_id,state,last_changed\n" + "".join(rows))
    with Broker("mosquitto", tmp_path) as broker, broker.client("out/#") as client:
        command = ["run", f"{broker.url}/home/load", "--history", "past.csv", "--to", f"{broker.url}/out"]
        with started(*command) as process:
            wait_for_log(process, "learns its history")
            client.publish("home/load", [{"time": seconds(count), "value": 1}])
        with started(*command, "--horizon", 3) as process:
            client.publish("home/load", [{"time": seconds(count + 1), "value": 2}])
            found = [
                (record["seq"], record["channels"]["value"]["observed"]) for _, record in client.receive(2)
            ]
            finish(process)
    assert found == [(count + 1, 1), (count + 2, 2)]


def test_old_alerts_are_not_sent_and_one_that_still_holds_fires_on_the_first_live_tick():
    Path("past.csv").write_text(EXPORTS["one-entity.csv"][0])
    options = ["--history", "past.csv", "--rename", LOAD, "--alert-to", "events.jsonl"]
    rules = ["--alert", "value > 0", "--alert", "value > 60.5", "--alert", "silent 1m"]
    tick = meter(PAST - 1) | {"time": iso(PAST - 1, 30), "value": 45}
    assert run("run", "-", *options, *rules, stdin=json_lines([tick])).returncode == 0
    events = records_in(Path("events.jsonl").read_bytes())
    assert [(e["alert"], e["status"], e["seq"]) for e in events] == [("value > 0", "firing", PAST + 1)]
