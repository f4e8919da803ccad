"""The sinks that only observe a run."""

from collections.abc import Sequence

from ..engine.core import Engine
from ..engine.options import RunOptions
from ..engine.ports import Port, Sink
from ..engine.tally import Tally


def watchers(options: RunOptions, tally: Tally, ports: Sequence[Port], engine: Engine) -> list[Sink]:
    return []
