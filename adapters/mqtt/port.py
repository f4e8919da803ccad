"""What an MQTT source and sink share."""

from stream_engine.engine.ports import Port
from stream_engine.errors import UsageError

from .address import Address


class MqttPort(Port):
    _address: Address

    def check_beside(self, other: Port) -> None:
        name = self._address.options.client_id
        if (
            name
            and isinstance(other, MqttPort)
            and self._near(other)
            and other._address.options.client_id == name
        ):
            raise UsageError(
                f"client_id {name!r} is given twice for {self._address}, which would drop each link for "
                "the other; give it to one source only, or give each its own."
            )

    def _near(self, other: "MqttPort") -> bool:
        """Whether both have one broker and login. Another login may have its own topics and ids."""
        return (str(self._address), self._address.username) == (str(other._address), other._address.username)
