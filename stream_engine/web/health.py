"""What is wrong with a run just now."""

from collections.abc import Sequence

from ..engine.flow.tally import Tally
from ..engine.ports import Port, Source

BLOCKED_AFTER = 10.0  # seconds in one write
LAGGING_AFTER = 30.0  # seconds that the oldest tick has waited


def role(port: Port) -> str:
    return "source" if isinstance(port, Source) else "sink"


def lag(tally: Tally, now: float) -> float:
    return 0.0 if tally.waiting_since is None else now - tally.waiting_since


def problems(tally: Tally, ports: Sequence[Port], now: float) -> list[str]:
    """One line for each; a healthy run has none. `now` is by `time.monotonic`."""
    if not tally.started:
        return ["the sources and sinks are still being opened"]
    found = [f"{role(port)} {port.label} is down" for port in ports if not port.connected]
    for label, since in list(tally.writing_since.items()):
        if now - since > BLOCKED_AFTER:
            found.append(f"sink {label} has been blocked for {now - since:.0f} s")
    if (seconds := lag(tally, now)) > LAGGING_AFTER:
        found.append(f"the lag is {seconds:.0f} s, with {tally.waiting:,} ticks waiting")
    if tally.state_error:
        found.append(f"the state cannot be written: {tally.state_error}")
    return found
