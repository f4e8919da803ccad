"""The public forecaster: checks what it is given, and hands it to the compiled step."""

import copy
import os
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from ..errors import UsageError
from ..numerics.arrays import Floats
from . import storage
from .candidates.analog import shortest_season
from .crossing import Crossing, crossing
from .explanation import Explanation, explain
from .forecast import Forecast
from .future_inputs import forecast_with_inputs
from .settings import MAX_HORIZON, MAX_LOOKAHEAD, Bounds, Settings, check_count
from .stream import Stream, rearranged
from .times import as_seconds
from .totals import Sums, Total
from .values import as_floats, is_missing, mark, name_columns

_ALL = slice(None)
_LONGEST_BRIDGE = 256
_MOST_REPLAYS = 4


class Forecaster:
    """Learns one stream as it arrives, and forecasts it after every tick.

    horizon: how many steps ahead to forecast.
    level: the share of outcomes that should fall between `lower` and `upper`.
    model: "auto" mixes every default candidate. "rrc", "esn", "hammerstein" and "kalman" mix that one
        with the last value, and "naive" is the last value alone.
    lags, degree: the embedding, and the RRC's polynomial. By default the RRC's are searched for.
    units, activation, seed: the random layer of "esn" and "hammerstein".
    transform: "log" models the logarithms of positive channels, and "log-all" of the inputs too.
    window: how many ticks are kept to learn from. By default 2,048, or four horizons if that is more.
    quantiles: any to forecast besides, such as (0.01, 0.99).
    moments: whether to forecast the mean and the standard deviation too.
    bounds: the least and the greatest possible value, such as (0, None), or a pair for each channel. By
        default they are inferred, where the data show a floor or a ceiling.
    season: the ticks in a cycle, and perhaps in a longer one. By default it is found, or follows from times.
    timezone: the zone of daily routines, and of times that name none. By default UTC.

    >>> forecaster = Forecaster(horizon=3)
    >>> forecast = forecaster.update_many([1.0, 2.0, 3.0, 4.0] * 100)
    >>> forecaster.update(1.0).value.round(3)
    array([2., 3., 4.])
    """

    def __init__(
        self,
        horizon: int = 12,
        level: float = 0.9,
        model: str = "auto",
        lags: int | None = None,
        degree: int | None = None,
        window: int | None = None,
        units: int | None = None,
        activation: str | None = None,
        transform: str | None = None,
        seed: int = 0,
        quantiles: Iterable[float] = (),
        moments: bool = False,
        bounds: Bounds | Sequence[Bounds] | None = None,
        season: int | Sequence[int] | None = None,
        timezone: str | None = None,
    ) -> None:
        given: tuple[Any, ...] = quantiles, moments, bounds, season, timezone
        self.settings = Settings(
            horizon, level, model, lags, degree, window, units, activation, transform, seed, *given
        )
        self.rebuilt = False  # whether loading had to learn the stored window again
        self._stream: Stream | None = None
        self._channel_axis: int | slice = 0
        self._tick = np.empty((1, 1))  # making an array for each would cost a tenth of an update
        self._replays: dict[int, Sums] = {}  # by their horizons
        self._lock = threading.Lock()  # the step runs without the GIL

    def update(self, value: ArrayLike | None, inputs: ArrayLike | None = None, time: Any = None) -> Forecast:
        """Learn one tick: a number, or a sequence with one for each channel. NaN, None or NA is missing."""
        stream = self._stream
        if isinstance(value, float) and inputs is None and time is None and stream and stream.width == 1:
            self._lock.acquire()  # `with` would add a fortieth to the call
            try:
                self._tick[0, 0], self._channel_axis = value, 0
                return stream.run(self._tick, 0, 0)
            finally:
                self._lock.release()
        if stream and self._channel_axis == _ALL and is_missing(value):
            value = np.full(stream.channels, np.nan)
        values, given = (
            as_floats("value", value, 0)[None],
            None if inputs is None else as_floats("inputs", inputs, 0)[None],
        )
        with self._lock:
            stream, ticks = self._prepare(values, given, None if time is None else [time], None)
            return stream.run(ticks, 0, self._channel_axis, time is not None)

    def update_many(
        self,
        values: ArrayLike,
        inputs: ArrayLike | None = None,
        times: Any = None,
        *,
        filled: ArrayLike | None = None,
    ) -> Forecast:
        """Learn (ticks,) or (ticks, channels), with the same result as `update` on each tick in turn.

        `times` are datetime64, datetimes, or seconds since 1970. Each tick is one step, whatever its time.
        `filled` is true for each tick, or tick and channel, whose value was not measured but stands in for
        a measurement. Such a value is learnt, but does not narrow the interval.
        """
        given = None if inputs is None else as_floats("inputs", inputs, 1)
        with self._lock:
            stream, ticks = self._prepare(as_floats("values", values, 1), given, times, filled)
            return stream.run(ticks, _ALL, self._channel_axis, times is not None)

    def learn(
        self,
        values: ArrayLike,
        inputs: ArrayLike | None = None,
        times: Any = None,
        *,
        filled: ArrayLike | None = None,
    ) -> None:
        """`update_many` without the results: the same state, for less work and memory."""
        given = None if inputs is None else as_floats("inputs", inputs, 1)
        with self._lock:
            stream, ticks = self._prepare(as_floats("values", values, 1), given, times, filled)
            stream.learn(ticks)

    def forecast(self, horizon: int | None = None, inputs: ArrayLike | None = None) -> Forecast:
        """The latest forecast, cut or extended to `horizon` steps. The forecaster does not change.

        `inputs` are the inputs' known future: row k is the inputs at step k + 1, and acts on that step.
        """
        future = None if inputs is None else as_floats("inputs", inputs, 1)
        if horizon is None:
            horizon = self.settings.horizon if future is None else len(future)
        check_count("horizon", horizon, 1, MAX_LOOKAHEAD)
        with self._lock:
            stream = self._stream or Stream(self.settings, 1, 0)
            if future is not None:
                future, shape = future.reshape(len(future), -1), (horizon, stream.shape.inputs)
                if future.shape != shape:
                    raise UsageError(f"inputs must be {shape}, a row for each step ahead, not {future.shape}")
                forecast = forecast_with_inputs(stream, future, self._channel_axis)
            else:
                forecast = stream.look_ahead(horizon, self._channel_axis)
            forecast.origin = stream, stream.count
            return forecast

    def crossing(
        self, above: ArrayLike | None = None, below: ArrayLike | None = None, within: int | None = None
    ) -> Crossing:
        """Whether and when a limit will be passed in the next `within` steps, by default the horizon.

        The limit is a number, or one for each channel. The forecaster does not change.
        """
        with self._lock:
            stream = self._stream or Stream(self.settings, 1, 0)
            steps = self.settings.horizon if within is None else within
            return crossing(stream, above, below, steps, self._channel_axis)

    def total(self, start: int = 0, stop: int | None = None) -> Total:
        """The sum over the steps of `value[start:stop]`: its mean, and an interval calibrated on past sums.

        `stop` may lie beyond the horizon. The forecasts do not change. The first call keeps a second stream,
        which `nbytes` does not count and `save` does not store.

        >>> forecaster = Forecaster(horizon=4)
        >>> forecaster.learn([1.0, 2.0, 3.0, 4.0] * 100)
        >>> round(forecaster.total().value, 1), round(forecaster.total(2, 10).value, 1)
        (10.0, 20.0)
        """
        horizon = self.settings.horizon
        stop = horizon if stop is None else stop
        check_count("start", start, -horizon, MAX_HORIZON)
        check_count("stop", stop, -horizon, MAX_HORIZON)
        start, stop = (int(end) + horizon * (end < 0) for end in (start, stop))
        if start > stop:
            raise UsageError(f"start is step {start}, which is after stop at {stop}; give a later stop")
        with self._lock:
            stream, horizon = self._stream, max(horizon, stop)
            totals = np.full((3, stream.channels if stream else 1), np.nan if start < stop else 0.0)
            if stream and stream.ticks and start < stop:
                replay = self._replays.pop(horizon, None)
                replay = replay if replay and replay.stream is stream else Sums(stream, horizon)
                self._replays = dict([*self._replays.items(), (horizon, replay)][-_MOST_REPLAYS:])
                totals = replay.total(start, stop)
            return Total(*(totals if self._channel_axis == _ALL else totals[:, 0].tolist()))

    def explain(self, names: Sequence[str] | None = None) -> Explanation:
        """The mix's weights, the RRC's equations and any factors. Name the channels, then the inputs."""
        with self._lock:  # a copy, so that a wide stream's ticks need not wait for its explanation
            stream = copy.deepcopy(self._stream) or Stream(self.settings, 1, 0)
        return explain(stream.state, name_columns(names, stream.channels, stream.shape.inputs))

    def equations(self, names: Sequence[str] | None = None) -> str:
        """The RRC in service, one line for each channel. Empty if there is none."""
        return "\n".join(channel.equation for channel in self.explain(names).channels if channel.equation)

    def skip(self, steps: int) -> None:
        """Let `steps` ticks pass unseen. Whole seasons are cut out of a long gap, so it costs no more."""
        check_count("steps", steps, 0, 2**63)
        with self._lock:
            if stream := self._stream:
                if steps > _LONGEST_BRIDGE:
                    steps = 16 + (steps - 16) % shortest_season(stream.state.candidates.analog)
                stream.learn(np.full((steps, stream.width), np.nan))

    def rearrange(self, channels: Sequence[int | None], inputs: Sequence[int | None] = ()) -> None:
        """Add, drop or reorder channels and inputs, and learn the window again.

        Each item is a present column's index, counting the channels and then the inputs, or None for a
        new one: `rearrange([0, None])` adds a second channel.
        """
        with self._lock:
            stream = Stream(self.settings, len(channels), len(inputs))
            ticks = rearranged(self._stream, [*channels, *inputs])
            kept = dict(enumerate(self._stream.profiles() if self._stream else []))
            stream.relearn(ticks, [None if column is None else kept.get(column) for column in channels])
            self._stream, self._channel_axis = stream, _ALL

    @property
    def refits(self) -> int:
        """How many times the RRC has been refitted, whether or not the result went into service."""
        return self._stream.refits if self._stream else 0

    @property
    def nbytes(self) -> int:
        """About the memory that it holds. That is little until its 32nd tick, and constant from then on."""
        return self._stream.nbytes if self._stream else 0

    def history(self) -> Floats:
        """The window's ticks as they came, oldest first: (ticks, channels and then inputs)."""
        with self._lock:
            return self._stream.window()[:, : self._stream.width] if self._stream else np.empty((0, 0))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write everything learnt to a file. A crash part-way leaves the old file whole."""
        storage.write_whole(Path(path), self.to_bytes())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """The saved forecaster. It carries on exactly as the original would have."""
        return cls.from_bytes(Path(path).read_bytes())

    def to_bytes(self) -> bytes:
        """What `save` writes."""
        with self._lock:
            return storage.encode(self.settings, self._stream, self._channel_axis == _ALL)

    @classmethod
    def from_bytes(cls, data: bytes, settings: Settings | None = None) -> Self:
        """The inverse of `to_bytes`. With other `settings`, the model is rebuilt from the stored window."""
        saved = storage.decode(data)
        forecaster = cls(**msgspec.structs.asdict(settings or saved.settings))
        forecaster._stream, forecaster.rebuilt = storage.restore(saved, forecaster.settings)
        forecaster._channel_axis = _ALL if saved.channel_axis else 0
        return forecaster

    def _prepare(
        self, values: Floats, inputs: Floats | None, times: Any, filled: ArrayLike | None
    ) -> tuple[Stream, Floats]:
        channel_axis = 0 if values.ndim == 1 else _ALL
        ticks = values[:, None] if values.ndim == 1 else values
        channels = ticks.shape[1]
        if inputs is not None:
            if len(inputs) != len(ticks):
                raise UsageError(
                    f"got {len(ticks)} ticks but {len(inputs)} rows of inputs; give one row each"
                )
            ticks = np.column_stack([ticks, inputs])
        stream = self._stream
        if times is not None:
            times = as_seconds(
                times, self.settings.timezone, stream.time if stream and self.settings.timezone else np.nan
            )
        if stream is None or stream.channels != channels or stream.width != ticks.shape[1]:
            stream, ticks = self._reconcile(channels, ticks)
        ticks = mark(ticks, channels, times, filled)
        self._channel_axis = channel_axis
        return stream, np.ascontiguousarray(ticks)

    def _reconcile(self, channels: int, ticks: Floats) -> tuple[Stream, Floats]:
        """Deal with ticks of another width than the stream's: the first ones, or ones with no inputs."""
        stream, inputs = self._stream, ticks.shape[1] - channels
        if stream and stream.channels == channels and inputs == 0:
            return stream, np.hstack([ticks, np.full((len(ticks), stream.width - channels), np.nan)])
        if stream and stream.ticks:
            raise UsageError(
                f"expected {stream.channels} channel(s) and {stream.width - stream.channels} input(s), as "
                f"before, but got {channels} and {inputs}; pass NaN for a missing value, or use rearrange"
            )
        self._stream = Stream(self.settings, channels, inputs)
        return self._stream, ticks

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_lock", "_replays")}

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update(fields, _lock=threading.Lock(), _replays={})
