"""Runs many keys' lessons, on every core when there is enough to do. The kernels release the GIL."""

import functools
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from ..records import Records
from .series import Lesson, Series

# In values learnt. Below these, waking a thread and passing the GIL around cost more than they save.
_LEAST_PER_THREAD, _LEAST_PER_KEY = 2000, 16


def teach(lessons: Sequence[tuple[Series, Lesson]]) -> list[Records]:
    """The same records, in the same order, however many threads there are."""
    work = sum(lesson.steps.values.size for _, lesson in lessons)
    if work < max(2 * _LEAST_PER_THREAD, _LEAST_PER_KEY * len(lessons)) or cores() == 1:
        return [records for series, lesson in lessons for records in series.student.learn(*lesson)]

    by_key: dict[str, list[int]] = {}
    for index, (series, _) in enumerate(lessons):
        by_key.setdefault(series.key, []).append(index)
    waiting = iter(list(by_key.values()))
    results: list[list[Records]] = [[] for _ in lessons]

    def take_keys() -> None:
        for indices in waiting:
            for index in indices:
                series, lesson = lessons[index]
                results[index] = series.student.learn(*lesson)

    helpers = [
        _pool().submit(take_keys) for _ in range(min(cores(), len(by_key), work // _LEAST_PER_THREAD) - 1)
    ]
    try:
        take_keys()
    finally:
        for helper in helpers:
            helper.result()
    return [records for result in results for records in result]


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), "keys")
