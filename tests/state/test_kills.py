"""The real process, a real broker, and kill -9."""

import signal
import threading

from support.brokers import Broker
from support.command import PATIENCE, records_in, run, started, wait_for_log
from support.kills import survive_kills
from support.runs import without_repeats
from support.streams import forecasts, sine_ticks


def test_kills_and_broker_restarts_under_load_change_no_forecast(tmp_path):
    ticks = sine_ticks(1050, keys="abcdef")
    for tick in ticks[::6]:
        del tick["time"]  # so it is dated on arrival, and a redelivery that was learnt again would show
    settings = (
        f"allow_anonymous true\nmax_queued_messages 0\npersistence true\npersistence_location {tmp_path}/"
    )
    up = threading.Lock()

    with Broker("mosquitto", tmp_path, settings=settings) as broker:

        def publish(some):
            for start in range(0, len(some), 25):
                with up, broker.client() as client:
                    client.publish("ticks", some[start : start + 25])

        def restart_broker(turn):
            if turn in (3, 11):
                with up:
                    broker.restart()

        arguments = ["run", f"{broker.url}/ticks", "--horizon", 3, "--record", "ticks.rec"]
        with started(*arguments) as process:  # the broker keeps ticks only once it has the subscription
            wait_for_log(process, "Subscribed")
            process.send_signal(signal.SIGTERM)
            process.wait(PATIENCE)
        survived = survive_kills(arguments, tmp_path / "out.jsonl", ticks, publish, between=restart_broker)

    replayed = records_in(run("run", "ticks.rec").stdout)
    assert len(replayed) == len(ticks)
    assert without_repeats(replayed) == survived
    for (key, _), record in survived.items():
        record["time"] = None if key == "a" else record["time"]
    assert survived == without_repeats(forecasts(ticks))
