"""Where the server listens, and which requests are meant for it."""

import errno
import ipaddress
import os
import re
import socket

from ..errors import StreamEngineError, UsageError

_ADDRESS = re.compile(r"(?:(?:\[(?P<v6>[^\]]+)\]|(?P<host>[\w.-]*)):)?(?P<port>[0-9]{1,5})", re.ASCII)
_LAST_PORT = 65535


def parse_address(text: str) -> tuple[str, int]:
    """The host and port of `[HOST:]PORT`. With no host, only this machine can connect."""
    found = _ADDRESS.fullmatch(text)
    if not found or int(found["port"]) > _LAST_PORT:
        raise UsageError(f"--http {text!r} is not [HOST:]PORT; try 8080, or 0.0.0.0:8080 for every network.")
    host = found["v6"] or found["host"] or "localhost"
    return "127.0.0.1" if host == "localhost" else host, int(found["port"])


def listen(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(address, family=family)
    except (socket.gaierror, UnicodeError):
        raise UsageError(f"--http: the host {host!r} is unknown; give an address of this machine.") from None
    except OSError as error:
        cause = os.strerror(error.errno or 0).lower()
        remedy = "an address of this machine" if error.errno == errno.EADDRNOTAVAIL else "another port"
        raise StreamEngineError(
            f"Cannot listen on {authority(host, port)}: {cause}; give --http {remedy}."
        ) from None


def authority(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.removesuffix(".") == "localhost"


def host_of(header: str) -> str:
    """A Host header without its port and brackets."""
    return re.sub(r":[0-9]*$", "", header).strip("[]").lower()
