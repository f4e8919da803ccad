"""Everything between a run's sources and its pipeline: its sinks, its storage and its watchers."""

import os
import stat
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from itertools import combinations
from pathlib import Path

from ..engine.flow.pipeline import Pipeline
from ..engine.flow.tally import Tally
from ..engine.options import RunOptions, SinkOptions
from ..engine.plan import Plan
from ..engine.ports import Sink, Source, Writing
from ..engine.registry import sink_for
from ..errors import UsageError
from ..state.storage import open_storage, recording_path, state_path
from .watchers import watchers


class Job:
    def __init__(
        self, sources: Sequence[Source], plan: Plan, options: RunOptions, default: str | None
    ) -> None:
        """Checks the options, and touches nothing. `default` is the sink of a job that names none."""
        self.tally = Tally()
        self.live = any(source.live for source in sources)
        lasting = self.live or state_path(options, sources) is not None
        named = [*((address, options) for address in options.to), *options.sinks]
        self.outputs: list[tuple[str, SinkOptions]] = named or ([(default, options)] if default else [])
        self.sinks = [
            sink_for(to, Writing(plan.horizon, own.format or "nested", lasting)) for to, own in self.outputs
        ]
        _check_files(sources, self.sinks, recording_path(options))
        for port, other in combinations([*sources, *self.sinks], 2):
            port.check_beside(other)
        self._sources, self._plan, self._options = sources, plan, options

    def add(self, sink: Sink) -> None:
        self.outputs.append((sink.label, self._options))
        self.sinks.append(sink)

    @property
    def latest(self) -> list[Sink]:
        """The sinks that get only each key's newest record."""
        return [
            sink for sink, (_, own) in zip(self.sinks, self.outputs, strict=True) if own.publish == "latest"
        ]

    def open(
        self,
        resources: ExitStack,
        on_ready: Callable[[], object] = lambda: None,
        on_end: Callable[[], object] = lambda: None,
    ) -> Pipeline:
        sources, sinks, tally = self._sources, self.sinks, self.tally
        self.engine, self.journal, recorder = open_storage(
            self._options, sources, self._plan, tally, resources
        )
        return Pipeline(
            sources,
            self.engine,
            [*sinks, *watchers(self._options, tally, [*sources, *sinks], self.engine)],
            tally,
            latest=self.latest,
            inbox=self.journal,
            recorder=recorder,
            on_ready=on_ready,
            on_end=on_end,
        )


def _check_files(sources: Sequence[Source], sinks: Sequence[Sink], recording: Path | None) -> None:
    taken = {_identity(file): "the input" for source in sources for file in (source.file, *source.files)}
    for file in (*(sink.file for sink in sinks), recording):
        if (identity := _identity(file)) is not None and identity in taken:
            name = repr(str(file)) if isinstance(file, Path) else "Standard output"
            raise UsageError(f"{name} is also {taken[identity]}; write to another file.")
        taken[identity] = "another output"


def _identity(file: Path | int | None) -> object:
    """Equal for two names of one regular file, through links and redirections too."""
    if file is None:
        return None
    try:
        status = os.stat(file)  # noqa: PTH116 - it may be a descriptor
    except OSError:
        return file.resolve() if isinstance(file, Path) else None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None
