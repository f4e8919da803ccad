"""Real brokers as child processes on 127.0.0.1, and a plain client to talk to them."""

import getpass
import json
import queue
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress

import paho.mqtt.client as mqtt
import pytest

from .command import PATIENCE, wait_until
from .streams import payload

_AMQTT = """
import asyncio, json, sys
from amqtt.broker import Broker

async def serve():
    plugins = {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}}
    await Broker({"listeners": {"default": json.loads(sys.argv[1])}, "plugins": plugins}).start()
    await asyncio.Event().wait()

asyncio.run(serve())
"""

KINDS = ["amqtt", "mosquitto", "nats"]
_PROGRAMS = {"mosquitto": "mosquitto", "nats": "nats-server"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Broker:
    def __init__(self, kind, folder, tls=None, settings="allow_anonymous true", ack_wait="1s"):
        """`tls` is a PEM file with the certificate and its key. `settings` are for mosquitto."""
        if kind in _PROGRAMS and not shutil.which(_PROGRAMS[kind]):
            pytest.skip(f"{_PROGRAMS[kind]} is not on the PATH")
        self.kind, self.port = kind, free_port()
        self.url = f"mqtt{'s' * bool(tls)}://127.0.0.1:{self.port}"
        if kind == "amqtt":
            listener = {"type": "tcp", "bind": f"127.0.0.1:{self.port}"}
            secure = {"ssl": True, "certfile": str(tls), "keyfile": str(tls)} if tls else {}
            self._command = [sys.executable, "-c", _AMQTT, json.dumps(listener | secure)]
        elif kind == "nats":
            secure = f'tls {{ cert_file: "{tls}", key_file: "{tls}" }}' if tls else ""
            (folder / "nats.conf").write_text(
                f'server_name: test\nlisten: "127.0.0.1:-1"\njetstream {{ store_dir: "{folder}" }}\n'
                f'mqtt {{\nlisten: "127.0.0.1:{self.port}"\nack_wait: "{ack_wait}"\n{secure}\n}}\n'
            )
            self._command = ["nats-server", "-c", folder / "nats.conf"]
        else:
            secure = f"certfile {tls}\nkeyfile {tls}\n" if tls else ""
            listener = f"user {getpass.getuser()}\nset_tcp_nodelay true\nlistener {self.port} 127.0.0.1\n"
            (folder / "mosquitto.conf").write_text(f"{listener}{secure}{settings}\n")
            self._command = ["mosquitto", "-c", folder / "mosquitto.conf"]

    def start(self):
        self._process = subprocess.Popen(self._command, stderr=subprocess.DEVNULL)
        wait_until(self._listening)
        return self

    def stop(self, *_):
        self._process.kill()
        self._process.wait()

    def restart(self):
        """Gently, so that a broker with persistence keeps its sessions."""
        self._process.terminate()
        self._process.wait()
        self.start()

    __enter__, __exit__ = start, stop

    def _listening(self):
        assert self._process.poll() is None, "the broker did not start"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    @contextmanager
    def client(self, subscribe=None, ca=None):
        client = Client(self.port, ca)
        try:
            if subscribe:
                client.subscribe(subscribe)
            yield client
        finally:
            client.close()


class Client:
    def __init__(self, port, ca=None, login=None):
        self._received = queue.Queue()
        self._paho = paho = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
        paho.on_message = lambda _client, _data, message: self._received.put(message)
        connected = threading.Event()
        paho.on_connect = lambda *_: connected.set()
        if ca:
            paho.tls_set(ca)
        if login:
            paho.username_pw_set(*login)
        paho.connect("127.0.0.1", port)
        paho.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        paho.loop_start()
        assert connected.wait(PATIENCE)

    def subscribe(self, topic):
        subscribed = threading.Event()
        self._paho.on_subscribe = lambda *_: subscribed.set()
        self._paho.subscribe(topic, qos=1)
        assert subscribed.wait(PATIENCE)

    def publish(self, topic, messages, retain=False, qos=1):
        for sent in [self._paho.publish(topic, payload(message), qos, retain) for message in messages]:
            sent.wait_for_publish(PATIENCE)

    def receive(self, count):
        """(topic, record) pairs."""
        messages = (self._received.get(timeout=PATIENCE) for _ in range(count))
        return [(message.topic, json.loads(message.payload)) for message in messages]

    def close(self):
        self._paho.disconnect()
        self._paho.loop_stop()
        self._paho._reset_sockets()  # paho leaves its wake-up sockets to the garbage collector


class Relay:
    """A TCP relay to a broker, whose link a test can cut and mend."""

    def __init__(self, broker):
        self._target = ("127.0.0.1", broker.port)
        self._server = socket.create_server(("127.0.0.1", 0))
        self._sockets = []
        self.url = f"mqtt://127.0.0.1:{self._server.getsockname()[1]}"
        self.passing = True  # while false, bytes vanish and new connections are closed
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        sockets, self._sockets = self._sockets, []
        for end in sockets:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
            end.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._sockets.append(self._server)
        self.cut()

    def _accept(self):
        with suppress(OSError):
            while near := self._server.accept()[0]:
                if not self.passing:
                    near.close()
                    continue
                far = socket.create_connection(self._target)
                self._sockets += [near, far]
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, target):
        with suppress(OSError):
            while data := source.recv(65536):
                if self.passing:
                    target.sendall(data)
            target.shutdown(socket.SHUT_WR)
