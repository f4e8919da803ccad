"""The sinks that only observe a run."""

from collections.abc import Sequence

from ..engine.core import Engine
from ..engine.flow.tally import Tally
from ..engine.options import RunOptions
from ..engine.ports import Port, Sink
from ..errors import needs_extra
from ..evaluation.drift import DriftWatcher


def watchers(options: RunOptions, tally: Tally, ports: Sequence[Port], engine: Engine) -> list[Sink]:
    watching = [] if options.http is None else [monitor(options.http, tally, ports, engine)]
    return [*watching, DriftWatcher(tally, options.max_channels)] if options.drift else watching


def monitor(address: str, tally: Tally, ports: Sequence[Port], engine: Engine) -> Sink:
    with needs_extra("web", "--http"):
        from ..web.monitor import Monitor
    return Monitor(address, tally, ports, engine)
