"""The notification protocol, with a socket of the test's own in systemd's place."""

import asyncio
import os
import socket
import time

import pytest
from support.command import PATIENCE, run, started, wait_for_log

from stream_engine.cli.process import notify_ready


@pytest.fixture
def manager(tmp_path_factory):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(str(tmp_path_factory.mktemp("n") / "notify"))
        listener.settimeout(PATIENCE)
        yield listener


def variables_for(manager):
    return {"NOTIFY_SOCKET": manager.getsockname(), "WATCHDOG_USEC": "100000"}


def received(manager):
    messages = []
    manager.setblocking(False)
    with pytest.raises(BlockingIOError):
        messages.extend(iter(lambda: manager.recv(64), None))
    manager.settimeout(PATIENCE)
    return messages


def test_a_run_reports_ready_and_keeps_pinging_while_it_compiles(manager, tmp_path):
    cold = variables_for(manager) | {"NUMBA_CACHE_DIR": str(tmp_path)}
    with started("run", "-", "--no-state", variables=cold) as process:
        assert manager.recv(64) == b"READY=1"
        os.write(process.stdin.fileno(), b"1\n")
        wait_for_log(process, "Compiling")
        received(manager)
        assert {manager.recv(64) for _ in range(20)} == {b"WATCHDOG=1"}
        assert not list(tmp_path.rglob("step.advance*")), "the pings waited for the compiler"


def test_a_run_that_cannot_start_is_never_ready(manager, tmp_path):
    assert run("run", tmp_path / "absent.csv", variables=variables_for(manager)).returncode == 2
    assert received(manager) == []


async def test_a_stuck_loop_sends_no_pings(manager, monkeypatch):
    for name, value in variables_for(manager).items():
        monkeypatch.setenv(name, value)
    notify_ready()
    time.sleep(0.2)  # noqa: ASYNC251
    assert received(manager) == [b"READY=1", b"WATCHDOG=1"]
    await asyncio.sleep(0.01)
    assert b"WATCHDOG=1" in received(manager)


async def test_another_process_s_watchdog_is_left_alone(manager, monkeypatch):
    for name, value in (variables_for(manager) | {"WATCHDOG_PID": str(os.getppid())}).items():
        monkeypatch.setenv(name, value)
    notify_ready()
    assert received(manager) == [b"READY=1"]
