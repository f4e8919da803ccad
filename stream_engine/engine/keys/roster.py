"""Which keys are in memory, which are packed away, and which have changed since the last checkpoint."""

from collections import OrderedDict
from collections.abc import Callable, Iterator

from ...errors import StreamEngineError
from ..batch import Remarks
from ..limits import MAX_NAME_LENGTH
from ..plan import Plan
from .saved import summarise
from .series import Series

Load = Callable[[str], bytes | None]

CROWDED_BYTES = 32 << 20
_MOST_NEWCOMERS = 32  # a flood of one-off keys is packed away, at a few hundred bytes each
_PACKED_OVERHEAD = 200


class Roster:
    """Packing a key and unpacking it changes none of its forecasts."""

    def __init__(self, plan: Plan, load: Load | None) -> None:
        self.resident: OrderedDict[str, Series] = OrderedDict()  # least recently used first
        self.width = 0  # the channels and inputs of those, and of packed keys if nothing stores them
        self.refits = 0  # those of keys that have left memory, less those that keys brought with them
        self._plan = plan
        self._load = load
        self._packed: dict[str, bytes] = {}  # changed, but out of memory
        self._packed_bytes = 0
        self._changed: dict[str, None] = {}
        self._newcomers: dict[str, None] = {}

    def __len__(self) -> int:
        return len(self.resident) + len(self._packed)

    def __iter__(self) -> Iterator[str]:
        return iter([*self.resident, *self._packed])

    @property
    def room(self) -> int:
        """How many channels may join. With a store, older keys make way for them."""
        return self._plan.capacity.channels - (0 if self._load else self.width)

    @property
    def crowded(self) -> bool:
        return self._packed_bytes > CROWDED_BYTES

    def take(self, key: str, remarks: Remarks) -> Series | None:
        """A known key, for ticks that will change it."""
        if series := self.resident.get(key):
            self.resident.move_to_end(key)
        elif series := self.look(key, remarks):
            packed = self._packed.pop(key, None)
            self._packed_bytes -= len(packed) + _PACKED_OVERHEAD if packed else 0
            self.width += series.width if self._load else 0
            self.refits -= series.student.learner.refits
            self.resident[key] = series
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

    def refusal(self, key: str, awake: int) -> str | None:
        """Why a new key cannot be taken, while `awake` keys cannot leave memory."""
        capacity = self._plan.capacity
        if len(key) > MAX_NAME_LENGTH:
            return f"key longer than {MAX_NAME_LENGTH} characters"
        if self._load is None and len(self) >= capacity.keys:
            return f"more than {capacity.keys:,} keys; raise --max-keys, or keep --state"
        if awake >= capacity.keys:
            return f"more than {capacity.keys:,} keys have open bars; raise --max-keys"
        if self.room <= 0:
            return f"more than {capacity.channels:,} channels in all; raise --max-channels, or keep --state"
        return None

    def add(self, key: str) -> Series:
        self._changed[key] = self._newcomers[key] = None
        return self.resident.setdefault(key, Series(key, self._plan.rule(key), self._plan.beat))

    def adopt(self, key: str, data: bytes) -> bool:
        """Take in a key that was stored elsewhere, unless it is known. Returns whether it must be woken."""
        if key in self.resident or key in self._packed or (self._load and self._load(key)):
            return False
        summary = summarise(data)
        self._packed[key], self._changed[key] = data, None
        self._packed_bytes += len(data) + _PACKED_OVERHEAD
        self.width += 0 if self._load else len(summary.channels + summary.inputs)
        return summary.awake

    def trim(self) -> None:
        """Pack away the keys that memory has no room for."""
        while len(self._newcomers) > _MOST_NEWCOMERS:
            del self._newcomers[key := next(iter(self._newcomers))]
            if (series := self.resident.get(key)) and series.seq <= 1 and not series.awake:
                self._pack(key)
        capacity = self._plan.capacity
        if self._load and (len(self.resident) > capacity.keys or self.width > capacity.channels):
            for key in [key for key, series in self.resident.items() if not series.awake]:
                self._pack(key)
                if len(self.resident) <= capacity.keys and self.width <= capacity.channels:
                    break

    def changes(self) -> Iterator[tuple[str, bytes]]:
        for key in self._changed:
            yield key, self._packed.get(key) or self.resident[key].to_bytes()

    def stored(self, evict: bool) -> None:
        for key in [key for key, series in self.resident.items() if evict and not series.awake]:
            if key not in self._changed:
                self._pack(key)
        self._changed, self._packed, self._packed_bytes = {}, {}, 0

    def _pack(self, key: str) -> None:
        series = self.resident.pop(key)
        self.refits += series.student.learner.refits
        self.width -= series.width if self._load else 0
        if key in self._changed:
            self._packed[key] = data = series.to_bytes()
            self._packed_bytes += len(data) + _PACKED_OVERHEAD
