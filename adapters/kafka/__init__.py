"""Kafka as a source and a sink, on confluent-kafka."""

from stream_engine.errors import needs_extra

with needs_extra("kafka", "Kafka"):
    import confluent_kafka  # noqa: F401
