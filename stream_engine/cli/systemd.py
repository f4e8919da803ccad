"""Tells systemd that a run is ready, and then that its event loop still turns. See sd_notify(3)."""

import asyncio
import os
import socket
from contextlib import suppress

_PINGS_PER_TIMEOUT = 4


def notify_ready() -> None:
    """Call on the event loop. Outside a `Type=notify` service, it does nothing."""
    if not (path := os.environ.get("NOTIFY_SOCKET")):
        return
    address = "\0" + path[1:] if path.startswith("@") else path
    _send(address, b"READY=1")
    timeout, own = os.environ.get("WATCHDOG_USEC", ""), str(os.getpid())
    if timeout.isdecimal() and int(timeout) and os.environ.get("WATCHDOG_PID", own) == own:
        _ping(address, int(timeout) / 1e6 / _PINGS_PER_TIMEOUT)


def _ping(address: str, pause: float) -> None:
    # From the loop, so that a stuck one is noticed. Compiling happens in another thread.
    _send(address, b"WATCHDOG=1")
    asyncio.get_running_loop().call_later(pause, _ping, address, pause)


def _send(address: str, message: bytes) -> None:
    with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as link:
        link.sendto(message, socket.MSG_DONTWAIT, address)
