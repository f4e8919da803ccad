"""Which keys are in memory, which are packed away, and which have changed since the last checkpoint."""

import functools
import sqlite3
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from ...errors import StreamEngineError
from ...models.settings import MAX_CHANNELS, Settings
from ..alerts.key_alerts import stored_standings
from ..alerts.rules import for_key
from ..batch import Remarks, Ticks
from ..learner import own_family
from ..limits import MAX_NAME_LENGTH, MIB, Capacity
from ..plan import Plan
from ..records import Records, newest
from .saved import SavedKey, decode, decode_record, summarise
from .series import Series

Load = Callable[[str], bytes | None]

CROWDED_BYTES = 32 << 20
_MOST_NEWCOMERS = 32  # a flood of one-off keys is packed away, at a few hundred bytes each
_KEY_BYTES, _COLUMN_BYTES = 5000, 400  # what a key takes besides its model
_PACKED_BYTES = 500  # and a packed one besides its data, which can leave memory without a checkpoint
_KEPT_ONE_IN = 16
_WORTH_A_CHECKPOINT = 4  # resident keys for each packed one, at most
_MEASURED_WIDTH = 16  # a wider model's bytes are in proportion
_ALWAYS_FITS = 256 * MIB  # one key may take this much, however low the limit is


class KeyCache:
    """All known keys: the recent ones in memory, the rest packed. Packing changes no forecast."""

    def __init__(self, plan: Plan, load: Load | None, capacity: Capacity) -> None:
        """`capacity` decides only which keys stay in memory. The plan's decides which are taken."""
        self.resident: OrderedDict[str, Series] = OrderedDict()  # least recently used first
        self.width = 0  # the channels and inputs of those, and of packed keys if nothing stores them
        self.refits = 0  # those of keys that have left memory, less those that keys brought with them
        self._plan = plan
        self._load = load
        self._capacity = capacity
        self._packed = PackedKeys(capacity.memory // 8)  # changed, but not resident
        self._sizes: dict[str, int] = {}  # the bytes of each resident key, and their sum
        self._bytes = self._returns = 0
        self._growing: set[str] = set()  # their sizes are the most that their next steps can make them
        self._grown: dict[str, int] = {}  # the width at which a key has its full size
        self._changed: dict[str, None] = {}
        self._newcomers: dict[str, None] = {}
        self._swept: dict[str, int] = {}  # each resident key's `seq` at the last sweep

    def __len__(self) -> int:
        return len(self.resident) + len(self._packed)

    def __iter__(self) -> Iterator[str]:
        return iter([*self.resident, *self._packed])

    @property
    def free_channels(self) -> int:
        """How many channels may join. With a store, older keys make way for them."""
        return self._plan.capacity.channels - (0 if self._load else self.width)

    @property
    def crowded(self) -> bool:
        return len(self._packed) * _PACKED_BYTES > CROWDED_BYTES

    @property
    def full(self) -> bool:
        """Whether `trim` must come before another key is taken."""
        return self._bytes > self._capacity.memory * 7 // 8

    def take(self, key: str, remarks: Remarks) -> Series | None:
        """A known key, for ticks that will change it."""
        if series := self.resident.get(key):
            self.resident.move_to_end(key)
        elif series := self.look(key, remarks):
            self._packed.discard(key)
            self._weigh(series)
            self.width += series.width if self._load else 0
            self.refits -= series.model.learner.refits
            self.resident[key] = series
            # Keys that tick in turn would each push out the next. So when memory is short, most that come
            # back are the first to leave again (bimodal insertion).
            self._returns += 1
            if self._bytes > self._capacity.memory * 5 // 8 and self._returns % _KEPT_ONE_IN:
                self.resident.move_to_end(key, last=False)
        else:
            return None
        self._changed[key] = None
        return series

    def look(self, key: str, remarks: Remarks) -> Series | None:
        """A known key, which is left where it is."""
        if series := self.resident.get(key):
            return series
        if not (data := self._packed.get(key) or (self._load and self._load(key))):
            return None
        try:
            return Series.from_bytes(key, self._plan, data, remarks)
        except StreamEngineError as error:
            raise StreamEngineError(f"Key {key!r}: {error}, or reset the key with `state reset`.") from None

    def last_record(self, key: str) -> Records | None:
        """That of a known key, whose model is not loaded for it."""
        if series := self.resident.get(key):
            last, standings = series.model.last, series.model.alerts.standings if series.model.alerts else ()
        elif was := self.peek(key):
            alerts = for_key(self._plan.alerts, key)
            last, standings = (
                was.last or None,
                stored_standings(alerts, was.alerts or (), was.silence or None),
            )
        else:
            return None
        records = decode_record(last) if isinstance(last, bytes) else last and newest(last, 0)
        # Its rules may have changed since, or it may have fallen silent.
        return records and replace(records, standings=standings)

    def peek(self, key: str) -> SavedKey | None:
        """The stored form of a key that is not in memory."""
        data = self._packed.get(key) or (self._load and self._load(key))
        return decode(data) if data else None

    def is_settled(self, ticks: Ticks) -> bool:
        """Whether their key is in memory and fully grown, with just their fields, and no alert to teach."""
        series = self.resident.get(ticks.key)
        if series is None or ticks.channels != series.channels or ticks.inputs != series.inputs:
            return False
        alerts = series.model.alerts
        return self._grown.get(ticks.key) == series.width and not (alerts and alerts.untaught)

    def refusal(self, key: str) -> str | None:
        """Why a new key cannot be taken."""
        capacity = self._plan.capacity
        if len(key) > MAX_NAME_LENGTH:
            return f"key longer than {MAX_NAME_LENGTH} characters"
        if self._load:
            return None
        if len(self) >= capacity.keys:
            return f"more than {capacity.keys:,} keys; raise --max-keys, or keep --state"
        if self.free_channels <= 0:
            return f"more than {capacity.channels:,} channels in all; raise --max-channels, or keep --state"
        if self._packed.error:
            return f"memory is full, and so is TMPDIR ({self._packed.error}); raise --max-memory"
        return None

    def oversize(self, ticks: Ticks, series: Series | None) -> str | None:
        """Why the key cannot take the fields that these ticks bring."""
        channels, inputs = {*ticks.channels}, {*ticks.inputs}
        if series:
            channels.update(series.channels)
            inputs.update(series.inputs)
        width, most = len(channels | inputs), max(self._capacity.memory, _ALWAYS_FITS)
        if (series and width == series.width) or self._full_size(
            ticks.key, width, len(inputs - channels)
        ) <= most:
            return None
        return (
            f"its key's model would take over {most // MIB:,} MiB; "
            "shorten --horizon or --window, name fewer channels with --value, or raise --max-memory"
        )

    def add(self, key: str) -> Series:
        self._changed[key] = self._newcomers[key] = None
        self._charge(key, _KEY_BYTES)
        return self.resident.setdefault(key, Series(key, self._plan.rule(key), self._plan))

    def adopt(self, key: str, data: bytes) -> bool:
        """Take in a key that was stored elsewhere, unless it is known. Returns whether it must be woken."""
        if key in self.resident or key in self._packed or (self._load and self._load(key)):
            return False
        summary = summarise(data)
        self._packed.put(key, data)
        self._changed[key] = None
        self.width += 0 if self._load else len(summary.channels + summary.inputs)
        return summary.awake

    def reserve(self, series: Series) -> None:
        """The key is about to learn, which may give it its full size. `trim` finds out whether it did."""
        series.model.keeps_last = self._load is not None
        if self._grown.get(key := series.key) != series.width:
            self._growing.add(key)
            self._charge(key, self._full_size(key, series.width, len(series.inputs)))

    def trim(self) -> None:
        """Pack away the keys that memory has no room for."""
        while self._growing:
            self._weigh(self.resident[self._growing.pop()])
        while len(self._newcomers) > _MOST_NEWCOMERS:
            del self._newcomers[key := next(iter(self._newcomers))]
            if (series := self.resident.get(key)) and series.seq <= 1 and not series.awake:
                self._pack(key)
        capacity = self._capacity
        # An eighth is for packed keys, and an eighth lets many keys learn before the next `trim`.
        while (self._bytes > capacity.memory * 3 // 4 and len(self.resident) > 1) or (
            self._load and (len(self.resident) > capacity.keys or self.width > capacity.channels)
        ):
            self._pack(next(iter(self.resident)))

    def sweep(self) -> bool:
        """Pack the keys that were idle since the last sweep. Returns whether a checkpoint would free much."""
        for key, series in list(self.resident.items()):
            if series.seq == self._swept.get(key) and not series.awake:
                self._pack(key)
        self._swept = {key: series.seq for key, series in self.resident.items()}
        return _WORTH_A_CHECKPOINT * len(self._packed) > len(self.resident)

    def changes(self) -> Iterator[tuple[str, bytes]]:
        for key in self._changed:
            yield key, self._packed.get(key) or self.resident[key].to_bytes()

    def stored(self, evict: bool) -> None:
        for key in [key for key, series in self.resident.items() if evict and not series.awake]:
            if key not in self._changed:
                self._pack(key)
        self._changed, self._packed = {}, PackedKeys(self._capacity.memory // 8)

    def _pack(self, key: str) -> None:
        series = self.resident.pop(key)
        self.refits += series.model.learner.refits
        self.width -= series.width if self._load else 0
        self._bytes -= self._sizes.pop(key)
        self._grown.pop(key, None)
        if key in self._changed:
            self._packed.put(key, series.to_bytes())

    def _weigh(self, series: Series) -> None:
        key, width = series.key, series.width
        size = _KEY_BYTES + _COLUMN_BYTES * width + getattr(series.model.learner, "nbytes", 0)
        if width and 2 * size >= self._full_size(key, width, len(series.inputs)):
            self._grown[key] = width
            size += sum(getattr(stage, "nbytes", 0) for stage in series.model.stages.values())
        self._charge(key, size)

    def _charge(self, key: str, size: int) -> None:
        self._bytes += size - self._sizes.get(key, 0)
        self._sizes[key] = size

    def _full_size(self, key: str, width: int, inputs: int) -> int:
        """About the bytes of a grown key. Those of another library's model are not known."""
        if (rule := self._plan.rule(key)).family is not own_family:
            return _KEY_BYTES
        shape = min(max(width - inputs, 1), _MEASURED_WIDTH), min(inputs, _MEASURED_WIDTH)
        return _KEY_BYTES + _grown_bytes(rule.settings, *shape) * min(width, MAX_CHANNELS) // sum(shape)


@functools.lru_cache(maxsize=1024)
def _grown_bytes(settings: Settings, channels: int, inputs: int) -> int:
    from ...models.stream import grown_bytes  # and with it numba

    return grown_bytes(settings, channels, inputs)


class PackedKeys:
    """The stored form of keys that are out of memory and in no checkpoint.

    Beyond `most` bytes they go to a temporary file, which SQLite removes however the process ends.
    """

    def __init__(self, most: int) -> None:
        self._held = 0  # bytes in memory
        self.error: str | None = None  # why the file did not take the last key, which stayed in memory
        self._most = most
        self._keys: dict[str, bytes | None] = {}  # None if it is in the file
        self._file: sqlite3.Connection | None = None

    def __len__(self) -> int:
        return len(self._keys)

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __contains__(self, key: str) -> bool:
        return key in self._keys

    def get(self, key: str) -> bytes | None:
        if (data := self._keys.get(key)) is None and key in self._keys:
            return bytes(self._open().execute("SELECT data FROM keys WHERE name = ?", [key]).fetchone()[0])
        return data

    def put(self, key: str, data: bytes) -> None:
        if self._held + len(data) > self._most:
            try:
                self._open().execute("REPLACE INTO keys VALUES (?, ?)", [key, data])
            except sqlite3.OperationalError as error:
                self.error = str(error)
            else:
                self._keys[key], self.error = None, None
                return
        self._keys[key] = data
        self._held += len(data)

    def discard(self, key: str) -> None:
        """Its row stays in the file, to be replaced if the key is packed again."""
        self._held -= len(self._keys.pop(key, None) or b"")

    def _open(self) -> sqlite3.Connection:
        if self._file is None:
            file = sqlite3.connect("", isolation_level=None, check_same_thread=False)
            weakref.finalize(self, file.close)
            file.execute("CREATE TABLE keys (name TEXT PRIMARY KEY, data BLOB)")
            self._file = file
        return self._file
