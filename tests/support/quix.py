"""Lets Quix Streams run on the mock cluster, which can neither describe nor create a topic.

As a program, this is the `stream-engine` command with that one change.
"""

import os

from quixstreams.models import TopicAdmin, TopicConfig


def inspect_topics(admin, topic_names, timeout=30):
    """Asking the mock for a topic by name makes it, with four partitions. It reports no settings."""
    found = {name: admin.admin_client.list_topics(name, timeout).topics[name] for name in topic_names}
    return {name: TopicConfig(len(topic.partitions), 1, {}) for name, topic in found.items()}


if __name__ == "__main__":
    from stream_engine.cli.main import main

    if "KAFKA_TEST_BROKER" not in os.environ:
        TopicAdmin.inspect_topics = inspect_topics
    main()
