"""Opens what a run keeps on the disk: its state and its recording."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from ..engine.addresses import path_of
from ..engine.core import Engine
from ..engine.durations import SECOND, parse_duration
from ..engine.flow.tally import Tally
from ..engine.learner import own_family
from ..engine.options import DEFAULT_STATE, RunOptions
from ..engine.plan import Plan
from ..engine.ports import Source
from ..errors import UsageError
from ..models.settings import check_count
from .directory import Directory
from .journal import Journal
from .recipe import Recipe
from .recorder import Recorder

log = logging.getLogger(__name__)


class Storage(NamedTuple):
    """Arguments for a `Pipeline`."""

    engine: Engine
    inbox: Journal | None
    recorder: Recorder | None


def state_path(options: RunOptions, sources: Sequence[Source]) -> Path | None:
    if options.no_state and options.state is not None:
        raise UsageError("--state and --no-state contradict each other; give one.")
    if options.state == "":
        raise UsageError("--state is empty; give a directory, or --no-state.")
    by_default = not options.no_state and any(source.live for source in sources)
    return path_of(options.state or DEFAULT_STATE) if options.state or by_default else None


def recording_path(options: RunOptions) -> Path | None:
    return None if options.record is None else path_of(options.record)


def open_storage(
    options: RunOptions, sources: Sequence[Source], plan: Plan, tally: Tally, resources: ExitStack
) -> Storage:
    check_count("--spill", options.spill, 0, 10**9)
    interval, recipe = _commit_interval(options.commit_interval), Recipe.of(plan)
    directory = journal = None
    if path := state_path(options, sources):
        directory = Directory(path, resources, recipe)
        journal = Journal(directory, sources, tally, options.spill << 20, interval)
        if any(rule.family is not own_family for rule in plan.rules):
            log.info(
                "river models can only be stored by pickle, which is unsafe; "
                "their ticks are stored instead, and learnt again at each start."
            )
    record = recording_path(options)

    def patient() -> bool:
        return any((source.live or journal) and not source.stopping for source in sources)

    recorder = Recorder(record, recipe, directory, resources, patient) if record else None
    return Storage(Engine(plan, journal.load if journal else None), journal, recorder)


def _commit_interval(text: str | None) -> float | None:
    if text is None:
        return None
    return 0 if text in ("0", "0s", "0ms") else parse_duration("--commit-interval", text) / SECOND
