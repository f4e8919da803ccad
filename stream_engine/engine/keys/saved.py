"""The stored form of one key: `SavedKey` in MessagePack."""

import math
import zlib
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from ...errors import StreamEngineError
from ...models.candidates import METHODS
from ...models.forecast import Forecast
from ..alerts.key_alerts import SavedAlert
from ..alerts.silence import Silence
from ..records import Records, newest

FORMAT = 3
_METHODS = zlib.crc32(" ".join(METHODS).encode())  # a record names its model by an index into them


class Summary(msgspec.Struct):
    """What can be said of a key without loading its model."""

    format: int
    seq: int
    channels: tuple[str, ...]
    inputs: tuple[str, ...]
    step: float | None  # seconds, or units of a plain clock
    awake: bool  # its bars close by the clock, or it lends inputs, so it must be in memory: see `Engine.wake`


class SavedKey(Summary):
    """All that is known of a key. Its fields are stored by name."""

    model: bytes
    learnt: tuple[tuple[str, ...], tuple[str, ...]]  # the model's channels and inputs
    unseen: list[int]  # steps since each channel had a value
    spare: int = 0  # channels that the model keeps ready for new fields
    clock: dict[str, Any] | None = None
    bars: dict[str, Any] | None = None
    stages: dict[str, bytes] | msgspec.UnsetType = msgspec.UNSET  # left out if it has none
    known: dict[str, Any] | msgspec.UnsetType = msgspec.UNSET  # only with `--future`
    derived: dict[str, Any] | msgspec.UnsetType = msgspec.UNSET  # only with derived columns
    last: bytes | msgspec.UnsetType = msgspec.UNSET  # its last record: see `encode_record`

    alerts: list[SavedAlert] | msgspec.UnsetType = msgspec.UNSET
    silence: Silence | msgspec.UnsetType = msgspec.UNSET


def encode(saved: SavedKey) -> bytes:
    return msgspec.msgpack.encode(saved)


def decode(data: bytes) -> SavedKey:
    saved: SavedKey = _decode(data, SavedKey)
    if saved.format == 1:
        if saved.clock:
            _upgrade_clock_1(saved.clock["state"])
            saved.clock["file_end"] = None
        if saved.bars:
            _upgrade_bars_1(saved.bars, saved.seq)
    if saved.format < 3 and saved.bars:
        _upgrade_bars_2(saved.bars)
    return saved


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


def encode_record(records: Records) -> bytes:
    """The last of these records."""
    last = newest(records, 0)
    last = replace(last, forecast=Forecast(last.forecast.reports, last.forecast.layout, None, None))
    return zlib.compress(msgspec.msgpack.encode((_METHODS, last), enc_hook=_to_plain), 1)


def decode_record(data: bytes) -> Records | None:
    """None if another release laid it out differently. The key's next tick brings a new one."""
    try:
        methods, records = msgspec.msgpack.decode(
            zlib.decompress(data), type=tuple[int, Records], dec_hook=_from_plain
        )
    except msgspec.ValidationError:
        return None
    reports, layout = records.forecast.reports, records.forecast.layout
    if methods != _METHODS or reports.shape[-1] < layout.length:
        return None
    return replace(records, forecast=Forecast(reports, layout, slice(None), slice(None)))


def _to_plain(value: Any) -> object:
    if isinstance(value, np.generic):
        return value.item()
    return value.dtype.str, value.shape, value.tobytes()


def _from_plain(_: type, plain: Any) -> object:
    dtype, shape, data = plain
    return np.frombuffer(data, dtype).reshape(shape).copy()


class _Versioned(msgspec.Struct):
    format: int


# A migration spells out the sizes and constants of its own two formats, as those in the code may change.
# Each field is a list, with an item for each record.


def _upgrade_clock_1(state: dict[str, list[Any]]) -> None:
    """Format 1 remembered one jump."""
    state |= {
        "proven": state["step"],
        "wary": [0],
        "jump_from": [state.pop("left") + [math.nan] * 3],
        "jump_to": [state["last"] * 4],
        "jump_ticks": [[1] * 4],
        "jump_bridged": [[0.0] * 4],
        "evenness": [0],
    } | {name: [value] for name, value in _no_closures().items()}


def _no_closures() -> dict[str, Any]:
    return {name: [0.0] * 6 for name in ("silence_start", "silence_length", "silence_period")} | {
        "closes": False
    }


def _upgrade_bars_1(bars: dict[str, Any], seq: int) -> None:
    """Format 1 had no habits, no mean over time, and room for one tick whose date was in doubt."""
    never, hour = -(2**62), 3600 * 10**9
    state = {name: value for name, (value,) in bars["state"].items()}
    step, opened, doubted = state["step"], state["open"], state.pop("doubted")
    del state["dropped_from"]
    state["arrival_interval"] = state.pop("interval")
    interval = state["arrival_interval"] or step * seq / max(state["believed"], 1)
    state |= {
        "habitual": False,
        "intervals": [round(interval)] * 3,
        "from_file": state["offset"] == never,
        "queue": [doubted] * 8,
        "waiting": int(doubted != never),
        "bunching": doubted != never and doubted == state["arrival"],
        "stepped": False,
    } | dict.fromkeys(("queued", "leapt", "now", "resume", "closing"), never)
    state |= _no_closures() | {"samples": [0] * 64, "opener": 0, "resent": 0, "closed": 0, "found": 0}
    columns = [
        dict(zip(bars["columns"], row, strict=True)) for row in zip(*bars["columns"].values(), strict=True)
    ]
    for column in columns:
        ticks, time = column["ticks"], column["time"]
        bar = never if time == never else opened if ticks else time // step
        column |= {
            "queue": [column.pop("doubted")] * 8,
            "mean": column["total"] / max(ticks, 1),
            "covered": max(time - opened * step, 0) if ticks else 0,
            "bar": bar,
            "lost": time != never and column["until"] < bar + state["filled"],
            "heard": 0 if time == never else max(min(state["believed"], seq), 1),
            "born": bar,
            "peak": abs(column["last"]),
        } | dict.fromkeys(
            ("move", "habit", "habit_ended", "lapse", "lapse_ended", "interval", "evenness", "streak"), 0
        )
    bars["state"] = {name: [value] for name, value in state.items()}
    bars["columns"] = {name: [column[name] for column in columns] for name in columns[0]}
    bars["default"], bars["zone"] = "last", None
    if step > hour and seq < 32:  # a step chosen for a long horizon, which is not ready: choose again
        bars["span"] = None


def _upgrade_bars_2(bars: dict[str, Any]) -> None:
    """Format 2 had no sessions, trading days, meters or formulas."""
    zeros = ("chosen", "before", "credited", "spike", "doubts", "rise", "largest", "rate", "share", "owed")
    width = len(bars["names"])
    bars["columns"] |= {name: [0] * width for name in (*zeros, "zeroed")} | {"level": [math.nan] * width}
    bars["state"] |= {name: [0] for name in ("weekdays", "weekend", "attendance")}
    bars["session"], bars["formulas"] = None, {}
