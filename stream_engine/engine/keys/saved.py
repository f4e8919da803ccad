"""The stored form of one key: `SavedKey` in MessagePack."""

from typing import Any

import msgspec

from ...errors import StreamEngineError

FORMAT = 1


class Summary(msgspec.Struct):
    """What can be said of a key without loading its model."""

    format: int
    seq: int
    channels: tuple[str, ...]
    inputs: tuple[str, ...]
    step: float | None  # seconds, or units of a plain clock
    awake: bool  # its bars close by the clock, so it must be in memory: see `Engine.wake`


class SavedKey(Summary):
    model: bytes
    learnt: tuple[tuple[str, ...], tuple[str, ...]]  # the model's channels and inputs
    unseen: list[int]  # steps since each channel had a value
    spare: int = 0  # channels that the model keeps ready for new fields
    clock: dict[str, Any] | None = None
    bars: dict[str, Any] | None = None


def encode(saved: SavedKey) -> bytes:
    return msgspec.msgpack.encode(saved)


def decode(data: bytes) -> SavedKey:
    return _decode(data, SavedKey)  # type: ignore[no-any-return]


def summarise(data: bytes) -> Summary:
    return _decode(data, Summary)  # type: ignore[no-any-return]


def _decode(data: bytes, form: type[Summary]) -> Any:
    try:
        if (version := msgspec.msgpack.decode(data, type=_Versioned).format) > FORMAT:
            raise StreamEngineError(
                f"this key was stored in format {version}, and this release reads up to {FORMAT}; "
                "upgrade stream-engine"
            )
        return msgspec.msgpack.decode(data, type=form)
    except msgspec.DecodeError as error:
        raise StreamEngineError(f"this stored key is damaged ({error}); restore a backup") from None


class _Versioned(msgspec.Struct):
    format: int
