"""The real process, between Kafka and a file, and kill -9."""

import threading
import time

from support.kills import survive_kills
from support.runs import without_repeats
from support.streams import forecasts, sine_ticks


def test_kills_and_outages_under_load_change_no_forecast(mock_kafka, tmp_path):
    ticks, topic, up = sine_ticks(1050, keys="abcdef"), mock_kafka.topic(), threading.Lock()
    for tick in ticks[::6]:
        del tick["time"]  # so that nothing but its offset can show that it has been learnt

    def publish(some):
        for start in range(0, len(some), 25):
            with up:
                mock_kafka.send(topic, some[start : start + 25])
            time.sleep(0.01)

    def interrupt(turn):
        if turn in (3, 11):
            with up, mock_kafka.outage():
                time.sleep(0.5)

    arguments = ["run", mock_kafka.url(topic, "group.id=g"), "--horizon", 3]
    survived = survive_kills(arguments, tmp_path / "out.jsonl", ticks, publish, between=interrupt)

    for (key, _), record in survived.items():
        if key == "a":
            record["time"] = record["last_seen"] = None
    assert survived == without_repeats(forecasts(ticks))
    assert mock_kafka.committed("g", topic) == len(ticks)
    log = (tmp_path / "out.log").read_text()
    assert "Lost kafka://" in log
    assert "Another run" not in log
