"""librdkafka's mock cluster in a process of its own on 127.0.0.1, and plain clients to talk to it.

With KAFKA_TEST_BROKER=host:port, the tests that need no faults use that real broker instead.
"""

import json
import os
import subprocess
import sys
import uuid
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from .command import PATIENCE, wait_until
from .streams import payload


class Kafka:
    def __init__(self, brokers):
        self.brokers = brokers
        self._settings = {"bootstrap.servers": brokers, "log_level": 0, "reconnect.backoff.max.ms": 200}
        self._producer = Producer(self._settings | {"enable.idempotence": True, "message.max.bytes": 4 << 20})

    def topic(self, partitions=4):
        self.create(name := f"t{uuid.uuid4().hex[:12]}", partitions)
        return name

    def create(self, name, partitions):
        admin = AdminClient(self._settings)
        admin.create_topics([NewTopic(name, partitions)])[name].result(PATIENCE)

    def url(self, topic, query=""):
        return f"kafka://{self.brokers}/{topic}{'?' * bool(query)}{query}"

    def send(self, topic, messages, **options):
        """An object's `key` field is also its Kafka key, unless `key` is given."""
        for message in messages:
            self.queue(topic, message, **options)
        assert self._producer.flush(PATIENCE) == 0

    def queue(self, topic, message, **options):
        own = {"key": message.get("key")} if isinstance(message, dict) else {}
        self._producer.produce(topic, None if message is None else payload(message), **own | options)

    def committed(self, group, topic, partitions=4):
        """The number of messages that the group has got past."""
        with closing(Consumer(self._settings | {"group.id": group})) as consumer:
            places = consumer.committed([TopicPartition(topic, p) for p in range(partitions)], PATIENCE)
        return sum(max(place.offset, 0) for place in places)

    def length(self, topic, partitions=4):
        with closing(Consumer(self._settings | {"group.id": "tests"})) as consumer:
            return sum(
                consumer.get_watermark_offsets(TopicPartition(topic, p), PATIENCE)[1]
                for p in range(partitions)
            )

    @contextmanager
    def reading(self, topic, partitions=4):
        own = {"group.id": "tests", "enable.auto.commit": False, "fetch.wait.max.ms": 20}
        with closing(Consumer(self._settings | own)) as consumer:
            consumer.assign([TopicPartition(topic, p, 0) for p in range(partitions)])
            yield Output(consumer)


class Output:
    """A topic's records by key and seq. A repeat must equal the first, and a Kafka key its record's."""

    def __init__(self, consumer):
        self._consumer = consumer
        self.records, self.repeats = {}, 0

    def count(self):
        for message in self._consumer.consume(10_000, 0.02):
            if not message.error():
                record = json.loads(message.value())
                assert message.key().decode() == record["key"]
                self.repeats += (place := (record["key"], record["seq"])) in self.records
                assert self.records.setdefault(place, record) == record
        return len(self.records)

    def wait_for(self, count):
        wait_until(lambda: self.count() >= count)
        return self.records


class MockKafka(Kafka):
    def __init__(self):
        command = [sys.executable, "-P", Path(__file__).with_name("kafka_mock.py")]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        super().__init__(self._process.stdout.readline().strip())

    def call(self, function, *arguments):
        """One of librdkafka's `rd_kafka_mock_*` functions."""
        print(json.dumps([function, *arguments]), file=self._process.stdin, flush=True)
        assert self._process.stdout.readline(), "the mock cluster has ended"

    def create(self, name, partitions):
        self.call("topic_create", name, partitions, 1)

    @contextmanager
    def outage(self):
        self.call("broker_set_down", 1)
        try:
            yield
        finally:
            self.call("broker_set_up", 1)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        del self._producer
        self._process.communicate()


@pytest.fixture
def mock_kafka():
    with MockKafka() as cluster:
        yield cluster


@pytest.fixture
def kafka(request):
    real = os.environ.get("KAFKA_TEST_BROKER")
    return Kafka(real) if real else request.getfixturevalue("mock_kafka")
