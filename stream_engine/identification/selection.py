"""Chooses among fits by how they run on data that they have not seen.

Training error is no guide: of two fits, the one that diverges often has the lower.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..errors import UsageError
from ..numerics.arrays import Floats
from .record import Record, unbroken

HELD_BACK = 0.2
_ORIGINS, _LONGEST_RUN = 8, 2000
_CLEAN, _EXACT = 1e-4, 1e-13  # errors, in standard deviations
_FINALISTS = 16
_TRIAL_RUN, _STRONGER = 20_000, 1.75


class Fit(Protocol):
    """A fitted model, in standardised units."""

    lags: int  # ticks that it reads at once
    memory: int  # ticks that it needs to see before it can run
    settings: dict[str, Any]
    size: int  # coefficients that it uses for an output

    def run(self, path: Floats, known: int, bounds: tuple[Floats, Floats]) -> None:
        """Fill in the outputs of `path` from row `known` on, from their own past and the inputs."""

    def new_state(self) -> Floats:
        """What `infer` carries from one call to the next."""

    def infer(self, state: Floats, variables: Floats, bounds: tuple[Floats, Floats]) -> Floats:
        """The outputs at each tick, from the variables up to that tick."""


# One structure, fitted on the ticks before a given one, at each of its thresholds in a fixed order.
Family = Callable[[int], Iterator[Fit]]


class _Entry(NamedTuple):
    error: float
    family: int
    member: int
    fit: Fit


def choose(families: Sequence[Family], record: Record) -> tuple[Fit, float]:
    """Rank fits on the last fifth of the record, then fit the best again on all of it.

    Also returns the error that earned it the place.
    """
    known = np.flatnonzero(unbroken(record.table[:, : record.outputs], 1))
    split = int(known[int((1 - HELD_BACK) * len(known))]) if len(known) else 0
    entries = []
    for family, fits in enumerate(families):
        for member, fit in enumerate(fits(split)):
            entries.append(_Entry(measure(fit, record, split), family, member, fit))
        if entries and family + 1 < len(families) and _is_exact(min(entries).fit, record, split):
            break
    if not entries:
        raise UsageError(
            f"{len(known):,} complete ticks are too few for this model; give more, or use fewer lags or "
            "a lower degree"
        )
    if len(entries) == 1:
        return next(families[entries[0].family](len(record.table))), entries[0].error
    clean = min(entries).error < _CLEAN

    def charged(entry: _Entry) -> float:
        # Of two fits that err alike, the smaller is the likelier law. Clean fits' errors scatter widely.
        return float(entry.error * max(entry.fit.size, 1) ** (0.5 if clean else 0.01))

    entries.sort(key=charged)
    close = [entry for entry in entries if charged(entry) <= (30 if clean else 3) * charged(entries[0])]
    refits: dict[int, list[Fit]] = {}

    def refitted(entry: _Entry) -> _Entry:
        if entry.family not in refits:
            refits[entry.family] = list(families[entry.family](len(record.table)))
        fit = refits[entry.family][entry.member]
        return entry._replace(fit=fit, error=measure(fit, record, 0 if clean else split))

    # With no noise to overfit, the whole record can judge the refits. With noise, the held-back ranking
    # stands, and a refit only has to be no worse than the fit that earned the place.
    finalists: Iterator[_Entry]
    if clean:
        finalists = iter(sorted(map(refitted, close[:_FINALISTS]), key=charged))
    else:
        finalists = (min(entry, refitted(entry), key=charged) for entry in close)
    stable = (entry.fit for entry in finalists if _is_stable(entry.fit, record))
    return next(stable, entries[0].fit), entries[0].error


def measure(fit: Fit, record: Record, start: int, longest: int = _LONGEST_RUN) -> float:
    """The error from tick `start` on. For free runs, a geometric mean over leads of 1, 2, 4, … ticks."""
    truth, bounds, start = record.table[:, : record.outputs], record.bounds(), max(start, fit.memory)
    if not record.recursive:
        variables = record.filled[start - fit.memory :, record.outputs :]
        errors = np.abs(fit.infer(fit.new_state(), variables, bounds)[fit.memory :] - truth[start:])
        return float(np.nan_to_num(errors).sum() / max(np.isfinite(errors).sum(), 1) + _EXACT)

    steps = max(1, min((len(truth) - start) * 3 // 4, longest))
    total, count = np.zeros(steps), np.zeros(steps)
    origins = np.flatnonzero(unbroken(truth, fit.lags)[start - 1 : len(truth) - steps]) + start
    origins = origins if len(origins) else np.array([start])
    for origin in np.unique(origins[np.linspace(0, len(origins) - 1, _ORIGINS).astype(int)]):
        path = record.filled[origin - fit.memory : origin + steps].copy()
        fit.run(path, fit.memory, bounds)
        errors = np.abs(path[fit.memory :, : record.outputs] - truth[origin : origin + steps])
        total += np.nansum(errors, axis=1)
        count += np.isfinite(errors).sum(axis=1)
    leads = np.unique(np.geomspace(1, steps, steps.bit_length()).round().astype(int)) - 1
    means = total.cumsum()[leads] / np.maximum(count.cumsum()[leads], 1)
    return float(np.exp(np.log(means + _EXACT).mean()))


def _is_exact(fit: Fit, record: Record, split: int) -> bool:
    return measure(fit, record, split, longest=1) < 1.1 * _EXACT


def _is_stable(fit: Fit, record: Record) -> bool:
    """Whether a long free run from the end of the record stays clear of the bounds.

    Any inputs are the record's, made stronger: a polynomial that only just holds will meet such inputs.
    """
    if not record.recursive:
        return True
    steps = _TRIAL_RUN if fit.size < 300 else _TRIAL_RUN // 4
    future = _STRONGER * np.resize(record.filled, (steps, record.filled.shape[1]))
    path, (low, high) = np.vstack([record.filled[-fit.memory :], future]), record.bounds()
    fit.run(path, fit.memory, (low, high))
    outputs = path[:, : record.outputs]
    return bool((((low < outputs) & (outputs < high)) | (low == high)).all())
