"""Uses every dependency once, through the installed command, in an empty folder. It needs mosquitto."""

import csv
import json
import math
import queue
import socket
import subprocess
import time
import zipfile
from contextlib import contextmanager
from datetime import datetime, timedelta
from importlib import import_module
from pathlib import Path
from urllib.request import urlopen

import paho.mqtt.client as mqtt
import pyarrow.parquet

PATIENCE = 600  # seconds; enough to compile
TICKS = [(datetime(2025, 3, 1) + timedelta(hours=i), round(20 + math.sin(i / 4), 6)) for i in range(600)]
MESSAGES = "".join(json.dumps({"time": f"{at.isoformat()}Z", "x": x}) + "\n" for at, x in TICKS)


def run(*arguments):
    return subprocess.run(["stream-engine", *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


def records(*arguments):
    return [json.loads(line) for line in run("run", *arguments).splitlines()]


def check(found):
    """Every tick was read with its time, and the sine's next values are forecast."""
    channels = [channel for record in found for channel in record["channels"].values()]
    assert [record["time"] for record in found] == [f"{at.isoformat()}Z" for at, _ in TICKS]
    assert [channel["observed"] for channel in channels] == [x for _, x in TICKS]
    errors = [abs(value - 20 - math.sin(i / 4)) for i, value in enumerate(channels[-1]["value"], len(TICKS))]
    assert max(errors) < 0.01, errors


def frames():
    from stream_engine import forecast_frame

    made = forecast_frame(pyarrow.table({"ds": [at for at, _ in TICKS], "y": [x for _, x in TICKS]}), 1)
    assert made["ds"].to_pylist() == [TICKS[-1][0] + timedelta(hours=1)]
    assert abs(made["value"][0].as_py() - 20 - math.sin(len(TICKS) / 4)) < 0.01


def files():
    for spelling in (
        "%Y-%m-%d %H:%M:%S",
        "%d/%m/%Y %H:%M",
        "%m/%d/%Y %I:%M %p",
        "%d %b %Y %H:%M",
        "%Y%m%d%H%M%S",
    ):
        Path("ticks.csv").write_text("time,x\n" + "".join(f"{at:{spelling}},{x}\n" for at, x in TICKS))
        check(records("ticks.csv"))
    Path("ticks.jsonl").write_text(MESSAGES)
    check(records("ticks.jsonl"))
    seconds = [((at - datetime(1970, 1, 1)) // timedelta(seconds=1), x) for at, x in TICKS]
    Path("lines.txt").write_text("".join(f"room,floor=1 x={x} {at}000000000\n" for at, x in seconds))
    check(records("lines.txt"))
    write_workbook("ticks.xlsx", [("time", "x"), *((at.isoformat(), x) for at, x in TICKS)])
    check(records("ticks.xlsx"))
    for state in ("first", "second"):
        run("run", "ticks.csv", "--state", state, "--to", "out.parquet", "--to", "out.csv")
    assert pyarrow.parquet.read_table("out.parquet")["seq"].to_pylist() == [*range(1, 601)] * 2
    assert len(list(csv.DictReader(Path("out.csv").read_text().splitlines()))) == 1200
    run("run", "ticks.csv", "--to", "out.parquet")
    check(records("out.parquet", "--time", "time", "--value", "observed"))


def write_workbook(path, rows):
    def cell(value):
        return (
            f'<c t="inlineStr"><is><t>{value}</t></is></c>'
            if isinstance(value, str)
            else f"<c><v>{value}</v></c>"
        )

    def links(kind, target):
        kind = f"http://schemas.openxmlformats.org/officeDocument/2006/relationships/{kind}"
        return f'<Relationships><Relationship Id="a" Type="{kind}" Target="{target}"/></Relationships>'

    cells = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
    with zipfile.ZipFile(path, "w") as book:
        book.writestr("_rels/.rels", links("officeDocument", "xl/workbook.xml"))
        book.writestr("xl/_rels/workbook.xml.rels", links("worksheet", "worksheets/sheet1.xml"))
        book.writestr("xl/workbook.xml", '<workbook><sheets><sheet name="a" r:id="a"/></sheets></workbook>')
        book.writestr("xl/worksheets/sheet1.xml", f"<worksheet><sheetData>{cells}</sheetData></worksheet>")


def backtest():
    models = ["--model", "auto", "--model", "river:HoltWinters(alpha=0.5)"]
    found = json.loads(run("backtest", "ticks.csv", "--json", "--report", "report.html", *models))
    assert found["channels"][0]["models"][0]["verdict"] == "better"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def serving(*command):
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.terminate()


def once_up(process, attempt):
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            return attempt()
        except OSError:
            assert process.poll() is None, f"{process.args[0]} has ended"
            assert time.monotonic() < deadline, f"{process.args[0]} does not answer"
            time.sleep(0.1)


def mqtt_and_http():
    port, page = free_port(), f"http://127.0.0.1:{(http := free_port())}"
    Path("mosquitto.conf").write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\nlog_dest none\n")
    address, received = f"mqtt://127.0.0.1:{port}", queue.Queue()
    client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
    client.on_message = lambda _client, _data, message: received.put(json.loads(message.payload))
    with serving("mosquitto", "-c", "mosquitto.conf") as broker:
        once_up(broker, lambda: client.connect("127.0.0.1", port))
        client.subscribe("out/#", 1)
        client.loop_start()
        arguments = [f"{address}/in", "--to", f"{address}/out", "--http", str(http)]
        with serving("stream-engine", "run", *arguments) as engine:
            once_up(engine, lambda: urlopen(f"{page}/healthz").close())
            for message in MESSAGES.splitlines():
                client.publish("in", message, 1)
            check([received.get(timeout=PATIENCE) for _ in TICKS])
            assert b"stream_engine_" in urlopen(f"{page}/metrics").read()
            assert b"<html" in urlopen(page).read()
        assert engine.returncode == 0
        client.disconnect()


def imports():
    for name in ("adapters.kafka.source", "adapters.kafka.sink", "adapters.feeds.exchange", "cluster.step"):
        import_module(f"stream_engine.{name}")


for part in (imports, frames, files, backtest, mqtt_and_http):
    part()
