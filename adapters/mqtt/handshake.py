"""Opens and closes one aiomqtt client. This reaches into aiomqtt 2, which is why it is pinned below 3."""

from contextlib import suppress
from typing import Any

import aiomqtt
from aiomqtt.exceptions import MqttConnectError

_LOGIN_REFUSED = (134, 135)


class NoHandshake(aiomqtt.MqttError):
    """The server was reached, but did not take this version of the protocol."""


async def handshake(client: aiomqtt.Client) -> None:
    paho, usual = client._client, client._client.on_disconnect

    def hung_up(*arguments: Any) -> None:
        # aiomqtt would wait out its timeout for a server that has already closed the socket.
        if not client._connected.done():
            client._connected.set_exception(NoHandshake("it hung up before the MQTT handshake"))
        elif usual and not client._connected.cancelled():
            usual(*arguments)

    paho.on_disconnect = hung_up
    try:
        await client.__aenter__()
    except aiomqtt.MqttError as error:
        login_refused = isinstance(error, MqttConnectError) and error.rc in _LOGIN_REFUSED
        reached = isinstance(error, MqttConnectError) or paho.socket() is not None
        if reached and not login_refused:
            raise NoHandshake(f"no MQTT handshake ({error})") from None
        raise


async def hang_up(client: aiomqtt.Client) -> None:
    try:
        if client._client.is_connected():
            client.timeout = 1
            with suppress(aiomqtt.MqttError):
                await client.__aexit__(None, None, None)
    finally:
        client._client._sock_close()  # aiomqtt leaves the socket open after a failure


def explain(error: Exception) -> str:
    if isinstance(error, MqttConnectError):
        return "it refused the login; check the user name and password"
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return "its certificate is not trusted for this host; name its authority with ?tls_ca=FILE"
    return f"{error}; check the host, the port, and mqtt:// or mqtts://"
