"""Uses Home Assistant as a library, on its own Python. It is never started, so nothing listens.

It reads topics and payloads as JSON, and prints the state and attributes of each entity that they make.
"""

import asyncio
import json
import logging
import sys
import tempfile
import time

from homeassistant.components.mqtt import binary_sensor, discovery, sensor
from homeassistant.components.mqtt.models import MqttValueTemplate, ReceiveMessage
from homeassistant.components.recorder.db_schema import MAX_STATE_ATTRS_BYTES
from homeassistant.core import HomeAssistant
from homeassistant.helpers.json import json_bytes

PLATFORMS = {
    "sensor": (sensor, sensor.MqttSensor),
    "binary_sensor": (binary_sensor, binary_sensor.MqttBinarySensor),
}


class Strict(logging.Handler):
    """Home Assistant only logs what it does not take."""

    def emit(self, record):
        raise AssertionError(record.getMessage())


def entity_of(hass, given, device, messages):
    module, kind = PLATFORMS[platform := given.pop("platform")]
    given |= {"device": device["device"], "origin": device["origin"]}
    discovery._merge_common_device_options(given, device)
    config = module.DISCOVERY_SCHEMA(dict(given))
    assert given.keys() <= config.keys(), "an option is unknown"
    assert messages[config["availability_topic"]] in (
        config["payload_available"],
        config["payload_not_available"],
    )

    def received(topic):
        return ReceiveMessage(topic, messages[topic], 0, True, topic, time.monotonic())

    entity = kind.__new__(kind)
    entity.hass, entity.entity_id, entity._config, entity._attr_name = (
        hass,
        f"{platform}.a",
        config,
        config["name"],
    )
    entity._setup_from_config(config)
    entity._attr_tpl = MqttValueTemplate(
        config.get("json_attributes_template")
    ).async_render_with_possible_json_value
    entity._state_message_received(received(config["state_topic"]))
    entity._attributes_message_received(received(config["json_attributes_topic"]))
    name = f"{device['device']['name']} {config['name']}"
    assert (
        len(json_bytes(entity.extra_state_attributes | {"friendly_name": name})) + 200 < MAX_STATE_ATTRS_BYTES
    )
    return name, {"state": entity.state, "unit": entity.unit_of_measurement} | entity.extra_state_attributes


async def main(folder):
    logging.getLogger().addHandler(Strict(logging.WARNING))
    hass, messages, entities = HomeAssistant(folder), json.load(sys.stdin), []
    for topic, payload in messages.items():
        if topic.endswith("config"):
            _, node, name = discovery.TOPIC_MATCHER.fullmatch(topic.removeprefix("homeassistant/")).groups()
            device = discovery._parse_device_payload(hass, payload, topic, name, node)
            entities += [entity_of(hass, own, device, messages) for own in device["components"].values()]
    json.dump(dict(entities), sys.stdout)


with tempfile.TemporaryDirectory() as scratch:
    asyncio.run(main(scratch))
