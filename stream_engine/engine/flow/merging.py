"""Makes one batch of many small ones, which the engine and the sinks handle many times faster."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from ..batch import Batch, Ticks


def plain(batch: Batch) -> bool:
    """Whether, if no bars are made, only its ticks matter to the engine."""
    return not (batch.restart or batch.stored)


def merge(batches: Sequence[Batch]) -> Batch:
    """Only for `plain` batches and a plan with no bars, whose forecasts ignore where a batch ends."""
    if len(batches) == 1:
        return batches[0]
    runs: list[tuple[list[Ticks], list[int]]] = []  # ticks of one key and shape, and their batches' offsets
    latest: dict[str, tuple[list[Ticks], list[int]]] = {}
    offset = 0
    for batch in batches:
        end = 0
        for ticks in batch.ticks:
            run = latest.get(ticks.key)
            if run is None or not _alike(run[0][0], ticks):
                runs.append(run := ([], []))
                latest[ticks.key] = run
            run[0].append(ticks)
            run[1].append(offset)
            end = max(end, ticks.positions.item(-1) + 1)
        offset += end
    return Batch([_concatenate(*run) for run in runs], progress=batches[-1].progress)


def _alike(a: Ticks, b: Ticks) -> bool:
    return (a.channels, a.inputs, a.own_times, a.times.dtype) == (
        b.channels,
        b.inputs,
        b.own_times,
        b.times.dtype,
    )


def _concatenate(parts: list[Ticks], offsets: list[int]) -> Ticks:
    if len(parts) == 1:
        return replace(parts[0], positions=parts[0].positions + offsets[0])
    shifts = np.repeat(offsets, [len(part.positions) for part in parts])
    return replace(
        parts[0],
        positions=np.concatenate([part.positions for part in parts]) + shifts,
        times=np.concatenate([part.times for part in parts]),
        values=np.concatenate([part.values for part in parts]),
    )
