"""What a hub that listens to the broker has been told, and the house of the Home Assistant recipe."""

import json
import math
import random
import time
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from zoneinfo import ZoneInfo

from .command import PATIENCE, started

RECIPE = Path(__file__).parents[2] / "deploy" / "home-assistant.toml"
SOLAR_KWH, LOAD_KWH = 2 * 12 * 2 / math.pi, 0.4 * 24 + 0.8 * 4  # a day's


class Hub:
    """Reads a client's subscription as Home Assistant would, but checks nothing."""

    def __init__(self, client):
        self.latest, self.topics, self._client = {}, [], client

    def until(self, condition):
        while not condition():
            message = self._client._received.get(timeout=PATIENCE)
            self.latest[message.topic] = message.payload.decode()
            self.topics.append(message.topic)
        return self

    @property
    def devices(self):
        return [json.loads(text) for topic, text in self.latest.items() if topic.endswith("/config")]

    @property
    def entities(self):
        """The configuration and the payload of each that has one, by its full name."""
        return {
            f"{device['device']['name']} {own['name']}": own | json.loads(self.latest[own["state_topic"]])
            for device in self.devices
            for own in device["components"].values()
            if own["state_topic"] in self.latest
        }

    @property
    def availability(self):
        return next((text for topic, text in self.latest.items() if topic.endswith("/availability")), None)


def watts(entity, seconds):
    local = datetime.fromtimestamp(seconds, ZoneInfo("Europe/Rome"))
    hour = local.hour + local.minute / 60
    if entity == "solar":
        return max(2000 * math.sin(math.pi * (hour - 6) / 12), 0)
    return 400 + 800 * (18 <= hour < 22)


@contextmanager
def house(broker):
    """The recipe's own file, with this broker in it, on four weeks of history that end now."""
    noise, now = random.Random(0), time.time() - 60
    with Path("history.csv").open("w") as file:
        file.write("entity_id,state,last_changed\n")
        for entity in ("house", "solar"):
            last = None
            for seconds in (now - 300.5 * back for back in range(28 * 288, -1, -1)):
                state = round(watts(entity, seconds) * noise.gauss(1, 0.05))
                state = "unavailable" if noise.random() < 0.002 else state
                if state != last or seconds == now:  # only changes are recorded
                    stamp = datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")
                    file.write(f"sensor.{entity}_power,{state},{stamp.replace('+00:00', 'Z')}\n")
                last = state
    Path("recipe.toml").write_text(RECIPE.read_text().replace("mqtt://localhost", broker.url))
    with started("run", "--config", "recipe.toml") as process:
        yield process
