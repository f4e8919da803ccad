"""What one run accepts. Anything larger is refused and counted before it costs memory."""

from msgspec import Struct

MAX_MESSAGE_BYTES = 1 << 20
MAX_NESTING = 8
MAX_NAME_LENGTH = 512  # characters in a key or a channel name


class Capacity(Struct, frozen=True):
    """Bounds the engine's memory, nearly all of which is one model for each channel."""

    keys: int = 10_000
    channels: int = 20_000  # and inputs, over all keys
