"""The stage of `--total`: each channel's sum over the rest of this period, and over the next.

A key's own model may see only a few ticks ahead. So its values are added up in slots (see
`timing/slots.py`), and a second forecaster learns those. Times are nanoseconds.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from ..errors import UsageError
from ..models.forecaster import Forecaster
from ..models.settings import LARGEST, Bounds, Settings
from ..models.stream import grown_bytes
from ..models.times import offsets_of
from ..models.totals import PastSums, add_up, calibrate, outcomes, summands, within
from ..numerics.arrays import Flags, Floats, Ints
from .batch import Names
from .durations import DAY, SECOND, duration_text, parse_duration
from .records import PERIODS, Inputs, Records, Totals
from .timing.clock import JITTER
from .timing.edges import LATEST, in_nanoseconds
from .timing.sessions import Session
from .timing.slots import Filling, Grid, OpenSlot, slot_for

_YEAR, _WEEK, _MONDAY = 366 * DAY, 7 * DAY, 4 * DAY  # 1970 began on a Thursday
_FORMAT = 1  # of `_State`
_FIRST_TICKS = 13  # after which a key's clock has found any step
_KEPT = 1200  # slots whose sums are remembered: 50 days
_YOUNG = (3, 5)  # periods, between which the model takes over from "the same as the last"
_SLOTS_AT_ONCE = 256  # slots x channels
_SAMPLES = 12  # the most steps of a slot at which its inputs' future is read


def period_of(text: str, step: int) -> int:
    """`step` is that of any bars, or 0."""
    try:
        period = parse_duration("--total", f"1{text}" if text in ("hour", "day", "week", "month") else text)
    except UsageError:
        period = 0
    if not SECOND <= period <= _YEAR:
        raise UsageError(f"--total {text!r} must be day, or a duration from 1s to 1y, such as 1h, 1w or 1mo.")
    if step > period:
        raise UsageError(f"--total {text} is shorter than a step of {duration_text(step)}; shorten --every.")
    return period


class _Rows(NamedTuple):
    """A key's records, as far as totals need them."""

    times: Ints
    steps: Ints  # 0 while there is none
    due: Ints  # the time of the next record, or of this one if that is unknown
    values: Floats
    inputs: Floats

    def cut(self, first: int, stop: int) -> "_Rows":
        columns: list[Any] = [column[first:stop] for column in self]
        return _Rows(*columns)


class _State(Struct):
    """All that a stage stores. The last axis of each array is the channels, but for `ranges` and `inputs`."""

    made_for: tuple[int, str | None, bool, tuple[str, ...]]  # the period, the zone, and any bars' aggregates
    dated: bool
    channels: Names
    early: list[tuple[int, int, int]]  # the first ticks, which wait until they have shown their spacing
    arrays: dict[str, Any]
    slot: int = 0  # its length
    step: int = 0  # the latest that the key had
    open: OpenSlot = field(default_factory=OpenSlot)
    model: bytes = b""
    inputs: Names = ()
    format: int = _FORMAT


class TotalStage:
    """Gives records their `totals`."""

    def __init__(
        self,
        period: int,
        settings: Settings,
        bars: int,
        agg: tuple[str, ...],
        bounds: Callable[[str], Bounds],
        session: Session | None,
        saved: bytes | None,
    ) -> None:
        """`bars` is their step, or 0. A stored key's records may have another."""
        self._period, self._bars, self._bounds = period, bars, bounds
        self._level, self._zone, self._session = settings.level, settings.timezone, session
        self._made_for = period, self._zone, bool(bars), agg
        state = msgspec.msgpack.decode(saved, type=_State) if saved else None
        if state and (state.format, state.made_for) == (_FORMAT, self._made_for):
            for name, (shape, data) in state.arrays.items():
                state.arrays[name] = np.frombuffer(data, "<f8").reshape(shape).copy()
            self._adopt(state)
        else:
            self._start(True, (), ())

    def to_bytes(self) -> bytes:
        arrays = {name: (each.shape, each.astype("<f8").tobytes()) for name, each in self._arrays.items()}
        model = self._model.to_bytes() if self._state.slot else b""
        return msgspec.msgpack.encode(replace(self._state, arrays=arrays, model=model))

    @property
    def nbytes(self) -> int:
        """About the memory that it will hold."""
        width = max(len(self._state.channels), 1)
        own = grown_bytes(self._model.settings, 1, len(self._state.inputs))
        return width * (own + _KEPT * PERIODS * 4 * 8)

    def _start(self, dated: bool, channels: Names, inputs: Names) -> None:
        width = len(channels)
        arrays = {
            "early": np.empty((0, width)),
            "open": np.zeros((2, width)),  # the open slot's sum, and how many values are in it
            "inputs": np.zeros((2, len(inputs))),  # the same for the inputs
            "slots": np.empty((0, 2, width)),  # each of the latest, and the mean that was expected next
            # For the rest of the period and for the next, as of each slot: their first step and their stop;
            "ranges": np.empty((0, PERIODS, 2)),
            "past": np.empty((0, PERIODS, 4, width)),  # and their three `summands` and their outcome.
            "lowest": np.full((1, width), np.nan),  # of all slots
            "latest": np.full((3, 3, width), np.nan),  # as from `_learn`
        }
        self._adopt(_State(self._made_for, dated, channels, [], arrays, inputs=inputs))

    def _adopt(self, state: _State) -> None:
        self._state, self._arrays = state, state.arrays
        self._offsets = offsets_of(self._zone if state.dated else None)
        weekly = state.dated and self._period % _WEEK == 0 and self._bars <= DAY
        self._periods = Grid(self._period, self._offsets, _MONDAY * weekly)
        slot = state.slot or self._period
        self._slots = self._periods if slot == self._period else Grid(slot, self._offsets)
        self._per_period = self._period / slot
        self._lags = self._choose_lags()
        # A month may be longer than the mean one, and a day by an hour.
        horizon = 2 * int(np.ceil(self._per_period * 1.02)) + 1
        settings = Settings(horizon, moments=True, timezone=self._zone)
        self._model = (
            Forecaster.from_bytes(state.model, settings)
            if state.model
            else Forecaster(**msgspec.structs.asdict(settings))
        )
        state.model = b""

    def _arrange(self, channels: Names, inputs: Names) -> None:
        state = self._state
        columns = [state.channels.index(name) if name in state.channels else None for name in channels]
        places = [-1 if column is None else column for column in columns]
        for name in self._arrays.keys() - {"ranges", "inputs"}:
            each = self._arrays[name]
            new = np.full((*each.shape[:-1], 1), 0.0 if name == "open" else np.nan)
            self._arrays[name] = np.concatenate([each, new], -1)[..., places]
        if len(self._arrays["slots"]):
            had = {name: column for column, name in enumerate(state.inputs, len(state.channels))}
            self._model.rearrange(columns, [*map(had.get, inputs)])
        state.channels, state.inputs = channels, inputs
        self._arrays["inputs"] = np.zeros((2, len(inputs)))

    def process(self, records: Records) -> Records:
        dated, times = records.times.dtype.kind == "M", in_nanoseconds(records.times)
        timed = np.abs(times.astype(float)) < LATEST - 3 * _YEAR
        edges = np.full((PERIODS + 1, len(times)), np.nan).astype(records.times.dtype)
        totals = np.full((3, len(times), PERIODS, len(records.channels)), np.nan)
        if timed.any():
            inputs = records.inputs or Inputs((), records.observed[:, :0])
            if dated != self._state.dated:
                self._start(dated, records.channels, inputs.names)
            elif (records.channels, inputs.names) != (self._state.channels, self._state.inputs):
                self._arrange(records.channels, inputs.names)
            rows = self._rows(records, inputs.values, times, timed)
            periods = self._periods.of(rows.times)
            known = self._periods.starts(periods + np.arange(PERIODS + 1)[:, None])
            first = rows.times if self._bars else self._after_a_step(rows.times, rows.steps)
            known[0] = np.minimum(first, known[1])
            edges[:, timed] = known.view("M8[ns]") if dated else known / SECOND
            found = self._follow(rows, periods, known[0], inputs.ahead)
            if self._session and dated:  # nothing comes in a weekend, though the model may not have seen one
                closed = self._session.open_before(known[1:], np.diff(known, axis=0)) == 0
                np.copyto(found, 0.0, where=closed.T[..., None] & ~np.isnan(found))
            totals[:, timed] = self._within_bounds(found, known, rows.steps)
            np.copyto(totals, np.nan, where=np.isnan(records.forecast.value[:, :1]))  # the channel is stale
        return replace(records, totals=Totals(edges[:-1].T, edges[1:].T, *totals))

    def _rows(self, records: Records, inputs: Floats, times: Ints, timed: Flags) -> _Rows:
        times = times[timed]
        values, inputs = (
            np.where(np.abs(each) <= LARGEST, each, np.nan)
            for each in (records.observed[timed], inputs[timed])
        )
        steps = np.rint(np.nan_to_num(records.steps[timed]) * SECOND).clip(0, _YEAR).astype(np.int64)
        steps[steps == 0] = self._bars  # months have none
        due = self._after_a_step(times, steps)
        if records.target_times is not None:
            listed = records.target_times[timed, 0].view(np.int64)
            due = np.where(listed > times, listed, due)
        return _Rows(times, steps, due, values, inputs)

    def _after_a_step(self, times: Ints, steps: Ints) -> Ints:
        """Steps of whole days follow the local clock."""
        changes, offsets = self._offsets
        if len(changes) == 1:
            return times + steps
        before, after = offsets[changes.searchsorted(np.array([times, times + steps]) / SECOND, "right") - 1]
        return np.asarray(times + steps + (steps % DAY == 0) * (before - after).astype(np.int64) * SECOND)

    def _within_bounds(self, totals: Floats, edges: Ints, steps: Ints) -> Floats:
        """A key may have any number of ticks, or be closed, so a sum can always be zero."""
        given = np.array([self._bounds(name) for name in self._state.channels], float)
        if np.isnan(given).all():
            return totals
        counts = np.where(steps > 0, np.ceil(np.diff(edges, axis=0) / np.maximum(steps, 1)), LARGEST)
        least, most = np.minimum(given[:, 0], 0), np.maximum(given[:, 1], 0)
        return within(totals, counts.T[..., None] * least, counts.T[..., None] * most)

    def _follow(
        self, rows: _Rows, periods: Ints, starts: Ints, ahead: Callable[[Floats], Floats] | None
    ) -> Floats:
        """(3, rows, periods, channels): the totals from `starts` to the end of `periods`, and of the next."""
        totals = np.full((3, len(periods), PERIODS, rows.values.shape[1]), np.nan)
        changes = np.flatnonzero(rows.steps[1:] != rows.steps[:-1]) + 1
        for first, stop in pairwise([0, *changes.tolist(), len(periods)]):
            self._note_step(int(rows.steps[first]))
            if not self._state.slot:
                first += self._wait(rows.cut(first, stop))
            if first < stop:
                part = slice(first, stop)
                opened, latest = self._take(rows.cut(first, stop))
                if ahead and len(self._arrays["slots"]):
                    latest = self._foresee(self._future(ahead, int(rows.times[-1]), int(rows.steps[-1])))
                totals[:, part] = self._as_of(opened, latest, periods[part], starts[part], rows.steps[part])
        return totals

    def _note_step(self, step: int) -> None:
        """With another step, the same values add up to other sums."""
        state = self._state
        was = state.step or min(step, state.slot)
        if step and state.slot and abs(step - was) > JITTER * was:
            self._start(state.dated, state.channels, state.inputs)
        self._state.step = step or self._state.step

    def _wait(self, rows: _Rows) -> int:
        """Hold the first ticks until a slot can be chosen, and then take them. Returns how many it held."""
        state, step = self._state, int(rows.steps[0])
        count = 0 if step else min(_FIRST_TICKS - 1 - len(state.early), len(rows.times))
        state.early += zip(*(each[:count].tolist() for each in rows[:3]), strict=True)
        self._arrays["early"] = np.vstack([self._arrays["early"], rows.values[:count]])
        if count < len(rows.times):
            times, _, due = np.array(state.early, np.int64).reshape(-1, 3).T
            interval = step or int(np.abs(np.diff([*times, rows.times[count]])).min())
            values, self._arrays["early"] = self._arrays["early"], self._arrays["early"][:0]
            state.slot, state.early = slot_for(self._period, interval), []
            self._adopt(state)
            if len(times):
                due, unknown = times + step if step else due, np.full((len(times), len(state.inputs)), np.nan)
                self._take(_Rows(times, np.full_like(times, step), due, values, unknown))
        return count

    def _take(self, rows: _Rows) -> tuple[Ints, Floats]:
        """Learn rows of one step. Gives the open slot after each, and the totals as of that slot's start."""
        state, step = self._state, int(rows.steps[0])
        filled = Filling(state.open, self._slots, step, bool(self._bars))
        into, done, opened = filled.add(rows.times, rows.due)
        sums = self._add("open", rows.values, into, len(filled.numbers))
        given = self._add("inputs", rows.inputs, into, len(filled.numbers))[:-2]
        latest = np.full((len(sums), *self._arrays["latest"].shape), np.nan)
        latest[0] = self._arrays["latest"]
        if filled.numbers:
            values = filled.values(sums[:-2, 0], sums[:-2, 1])
            inputs = given[:, 0] / np.where(given[:, 1] > 0, given[:, 1], np.nan)
            wanted = np.isin(np.arange(len(values)) + 1, done)
            numbers, most = np.array(filled.numbers), max(_SLOTS_AT_ONCE // values.shape[1], 1)
            for part in (slice(row, row + most) for row in range(0, len(values), most)):
                learnt = self._learn(numbers[part], values[part], inputs[part], wanted[part])
                latest[1:-1][part][wanted[part]] = learnt
            self._arrays["latest"] = latest[-2].copy()
        return opened, latest[done]

    def _add(self, name: str, values: Floats, into: Ints, full: int) -> Floats:
        """The sums and counts of the `full` slots, of the open one, which are kept, and of old ticks."""
        sums, seen = np.zeros((full + 2, 2, values.shape[1])), ~np.isnan(values)
        sums[0] = self._arrays[name]
        np.add.at(sums, into, np.stack([np.where(seen, values, 0.0), seen], axis=1))
        self._arrays[name] = sums[-2].copy()
        return sums

    def _learn(self, numbers: Ints, values: Floats, inputs: Floats, wanted: Flags) -> Floats:
        """Learn slots. After each that is `wanted`, gives (3 sums, 3 as from `calibrate`, channels)."""
        arrays, horizon = self._arrays, self._model.settings.horizon
        times = self._slots.starts(numbers) / SECOND if self._state.dated else None
        parts = summands(self._model.update_many(values, inputs if inputs.size else None, times))
        ranges, chosen = self._ranges(numbers)
        slots = np.concatenate([arrays["slots"], np.stack([values, parts[0, :, :, 0]], axis=1)])
        self._steady_the_first_days(parts, slots[:, 0], len(arrays["past"]))
        sums = add_up(parts[:, :, None], chosen)
        ranges = np.concatenate([arrays["ranges"], ranges])
        past = np.concatenate([arrays["past"], sums[[0, 1, 2, 0], :, ::2].transpose(1, 2, 0, 3)])
        # A sum has its outcome once all of its slots have come, which is within a horizon.
        recent = self._steps_in(ranges[-len(slots) :])
        past[-len(slots) :, :, 3] = outcomes(slots[:, 0], slots[:, 1], np.arange(len(slots)), recent)
        kept, lowest = self._lags[-1] + 1, np.fmin.accumulate(np.vstack([arrays["lowest"], values]))
        arrays["lowest"] = lowest[-1:].copy()
        arrays.update(slots=slots[-horizon:].copy(), ranges=ranges[-kept:].copy(), past=past[-kept:].copy())

        origins = np.arange(len(past) - len(values), len(past))[wanted]
        steps = chosen[wanted].sum(axis=-1)
        totals = calibrate(sums[:, wanted], steps, self._like(origins, steps, past, ranges), self._level)
        return within(totals, lowest=lowest[1:][wanted, None]).transpose(1, 2, 0, 3)

    def _ranges(self, numbers: Ints) -> tuple[Ints, Flags]:
        """After each slot: the `ranges` to store, and the steps of three sums.

        Those are the rest of the period, that less its first slot, and the next period.
        """
        half = self._state.slot // 2
        period = self._periods.of(self._slots.starts(numbers + 1) + half)
        edges = self._periods.starts(period[:, None] + np.arange(1, PERIODS + 1))
        ends = self._slots.of(edges + half) - numbers[:, None] - 1
        ranges = np.stack([ends[:, :1] * [0, 1], ends], axis=-1)
        return ranges, self._steps_in(np.insert(ranges, 1, ranges[:, 0] + [1, 0], axis=1))

    def _steps_in(self, ranges: Any) -> Flags:
        steps = np.arange(self._model.settings.horizon)
        return np.asarray((ranges[..., :1] <= steps) & (steps < ranges[..., 1:]))[:, :, None]

    def _future(self, ahead: Callable[[Floats], Floats], time: int, step: int) -> Floats:
        """The inputs' means in the open slot and those after it, from the steps that would follow `time`."""
        slot, horizon = self._state.slot, self._model.settings.horizon
        begun, step = (
            self._slots.starts(self._state.open.number + np.arange(horizon)),
            step or slot // _SAMPLES,
        )
        count = max(round(slot / step), 1)
        samples = min(count, _SAMPLES)
        first = step if self._bars else (time - int(begun[0]) + step // 8) % step - step // 8
        stamps = (
            begun[:, None] + first + ((np.arange(samples) + 0.5) * count / samples).astype(np.int64) * step
        )
        values = ahead(stamps.ravel() / SECOND).reshape(horizon, samples, -1)
        known = (~np.isnan(values)).sum(axis=1)
        return np.asarray(np.nansum(values, axis=1) / np.where(known > 0, known, np.nan))

    def _foresee(self, future: Floats) -> Floats:
        """As from `_learn` for the last slot, given the inputs of those to come.

        Past sums were made without them. So they correct this one only as far as it is as unsure as those.
        """
        arrays, past = self._arrays, self._arrays["past"]
        if np.isnan(future).all():
            return np.asarray(arrays["latest"][None])
        _, chosen = self._ranges(np.array([self._state.open.number - 1]))
        forecasts = self._model.forecast(inputs=future), self._model.forecast()
        informed, blind = (summands(forecast)[:, None] for forecast in forecasts)
        self._steady_the_first_days(informed, arrays["slots"][:, 0], len(past) - 1)
        sums, spreads = add_up(informed[:, :, None], chosen), add_up(blind[2, :, None], chosen)
        heed = np.fmin(sums[2] / np.where(spreads > 0, spreads, np.nan), 1)[..., None] ** 2
        steps = chosen.sum(axis=-1)
        like = self._like(np.array([len(past) - 1]), steps, past, arrays["ranges"])
        totals = calibrate(sums, steps, like, self._level, heed)
        return within(totals, lowest=arrays["lowest"][:, None]).transpose(1, 2, 0, 3)

    def _steady_the_first_days(self, parts: Floats, slots: Floats, before: int) -> None:
        """While the model is young, lean on the last period. A sunny morning would pass for a trend.

        `parts` are the forecasts after the last of `slots`, and that many came `before` those.
        """
        count, period = parts.shape[1], round(self._per_period)
        age = (before + np.arange(1, count + 1)) / min(period, 24)
        share = np.interp(age, _YOUNG, (1, 0))[:, None, None]
        if share[0].item():
            newest = np.arange(len(slots) - count, len(slots))[:, None]
            rows = newest + 1 - period + np.arange(parts.shape[-1]) % period
            last = np.where(rows[..., None] < 0, np.nan, slots[rows.clip(0)]).swapaxes(1, 2)
            parts[:2] += share * np.nan_to_num(last - parts[:2])

    def _choose_lags(self) -> Ints:
        """How many slots ago it was the same time of an earlier period, or a slot sooner or later."""
        count = min(max(round(_KEPT / self._per_period), 12), 100)
        same = np.rint(np.arange(1, count + 1) * self._per_period).astype(np.int64)
        return np.unique((same[:, None] + [-1, 0, 1]).clip(1))

    def _like(self, origins: Ints, steps: Ints, past: Floats, ranges: Any) -> PastSums:
        """Sums of about the same time and length, scaled to `steps`: (origins, 3 sums, channels, lags)."""
        lags, kinds = self._lags, np.array([0, 0, 1])[:, None]
        rows = (origins[:, None] - lags)[:, None]
        first, stop = np.moveaxis(ranges[rows.clip(0), kinds], -1, 0)
        usable = (rows >= 0) & (stop <= lags) & (np.abs(stop - first - steps) <= np.maximum(steps / 4, 1))
        scale = np.where(usable, steps / np.maximum(stop - first, 1), np.nan)[:, :, None]
        means, medians, spreads, came = past[rows.clip(0), kinds].transpose(3, 0, 1, 4, 2) * scale
        fading = 0.5 ** (2 * lags / lags[-1])
        return PastSums(means, medians, spreads, came, fading / min(self._per_period, 3))

    def _as_of(self, opened: Ints, latest: Floats, periods: Ints, starts: Ints, steps: Ints) -> Floats:
        """The totals of `_follow`, from those as of the start of each row's open slot."""
        begun, ended = self._slots.starts(np.array([opened, opened + 1]))
        gone = (starts - begun) // np.maximum(steps, 1) * np.maximum(steps, 1)
        share = (gone / np.maximum(ended - begun, 1)).clip(0, 1)[:, None, None]
        rest = latest[:, 0] + share * (latest[:, 1] - latest[:, 0])
        # The next step may be in a later period than its record, and nothing comes before it.
        later = (self._periods.of(begun + self._state.slot // 2) - periods)[:, None, None]
        nothing = np.where(np.isnan(latest[:, 0, :1]), np.nan, 0.0)
        this = np.where(later == 0, rest, nothing)
        following = np.where(later == 0, latest[:, 2], np.where(later == 1, rest, nothing))
        return np.stack([this, following]).transpose(2, 1, 0, 3)
