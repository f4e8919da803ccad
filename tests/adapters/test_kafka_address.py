import subprocess
import sys

import pytest
from stream_engine.adapters.kafka.client import Address

from stream_engine.engine.ports import Reading
from stream_engine.errors import UsageError
from stream_engine.runtime.assembly import source_for


def test_settings_come_from_variables_the_query_and_the_login(monkeypatch):
    monkeypatch.setenv("STREAM_ENGINE_KAFKA_SASL_PASSWORD", "outranked")
    monkeypatch.setenv("STREAM_ENGINE_KAFKA_SSL_CA_LOCATION", "/ca.pem")
    monkeypatch.setenv("STREAM_ENGINE_KAFKA_SERVICE_HOST", "from Kubernetes")
    address = Address("kafka://me:s3@c%2Fret@a:1,[::1]:2,b/my.topic?group.id=a%26b&linger.ms=1")
    assert str(address) == "kafka://a:1,[::1]:2,b/my.topic"
    assert address.given == {
        "sasl.username": "me",
        "sasl.password": "s3@c/ret",
        "ssl.ca.location": "/ca.pem",
        "group.id": "a&b",
        "linger.ms": "1",
    }
    assert address.settings({"linger.ms": 5})["linger.ms"] == "1"
    assert address.scrubbed("bad s3@c/ret.") == "bad ***"


@pytest.mark.parametrize(
    ("text", "protocol", "mechanism"),
    [
        ("h/t", None, None),
        ("me:pw@h/t", "sasl_ssl", "PLAIN"),
        ("h/t?ssl.ca.location=x", "ssl", None),
        ("me:pw@h/t?security.protocol=sasl_plaintext&sasl.mechanism=X", "sasl_plaintext", "X"),
    ],
)
def test_a_login_is_encrypted_unless_the_user_says_otherwise(text, protocol, mechanism):
    settings = Address(f"kafka://{text}").settings({})
    assert (settings.get("security.protocol"), settings.get("sasl.mechanism")) == (protocol, mechanism)
    assert settings["enable.metrics.push"] is False


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("h", "has the form"),
        ("h:99999/t", "has the form"),
        ("h/a b", "has the form"),
        ("me:s3cret/s3cret@h/t", "has the form"),
        ("h/t?sasl.password=a&s3cret", "%26"),
        ("h/t?sasl.password=a&s3cret=1", "%26"),
        ("h/t?enable.auto.commit=true", "sets enable.auto.commit itself"),
        ("h/t?auto.offset.reset=never", "earliest or latest"),
    ],
)
def test_a_wrong_address_is_explained_without_its_secrets(text, said):
    with pytest.raises(UsageError, match=said) as raised:
        source_for(f"kafka://{text}", Reading())
    assert "s3cret" not in str(raised.value)


def test_a_missing_extra_gives_the_install_command():
    code = (
        "import sys; sys.modules['confluent_kafka'] = None; from stream_engine.cli.main import main; main()"
    )
    command = [sys.executable, "-c", code, "run", "kafka://127.0.0.1:1/t", "--no-state"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "pip install 'rrc-stream-engine[kafka]'" in done.stderr
