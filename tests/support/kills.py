"""Kills the real process at seeded moments while ticks pour in, and gathers what it published."""

import json
import random
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

from .command import PATIENCE, started, wait_until
from .runs import without_repeats


class Output:
    """A JSON Lines file that several runs add to."""

    def __init__(self, path):
        self.path, self._records, self._offset = path, [], 0
        path.touch()

    def distinct(self):
        """By key and seq. Every repeat must be identical."""
        with self.path.open("rb") as file:
            file.seek(self._offset)
            whole = file.read().rpartition(b"\n")[0]
        self._offset += len(whole) + bool(whole)
        self._records += map(json.loads, whole.splitlines())
        return without_repeats(self._records)


def survive_kills(arguments, output, ticks, publish, kills=20, seed=0, between=lambda turn: None):
    """Run `stream-engine ARGUMENTS --to OUTPUT`, killing it `kills` times, until each tick has a record.

    `publish(ticks)` sends some, and returns when the broker has them. The broker must keep them for a
    subscriber that is away, and from the start. `between(turn)` is called with the process running.
    """
    chance, output, share = random.Random(seed), Output(output), len(ticks) // (kills + 1)
    log = output.path.with_suffix(".log")
    with ThreadPoolExecutor(1) as publisher, log.open("ab") as errors:
        for turn in range(kills + 1):
            streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": errors}
            with started(*arguments, "--to", output.path, **streams) as process:

                def reach(count, process=process):
                    wait_until(lambda: len(output.distinct()) >= count or process.poll() is not None)
                    assert process.poll() is None, log.read_text()

                first, last = turn * share, len(ticks) if turn == kills else (turn + 1) * share
                publisher.submit(publish, ticks[first : first + 1]).result()
                if turn % 5 == 4:  # while it starts up or recovers
                    sending = publisher.submit(publish, ticks[first + 1 : last])
                    time.sleep(chance.uniform(0.2, 2))
                else:
                    reach(first + 1)
                    sending = publisher.submit(publish, ticks[first + 1 : last])
                    between(turn)
                    reach(last if turn == kills else chance.randrange(first, last))
                if turn == kills:
                    reach(last)
                    process.send_signal(signal.SIGTERM)
                    assert process.wait(PATIENCE) == 0, log.read_text()
                elif turn % 3 == 2:  # during or after a checkpoint
                    process.send_signal(signal.SIGTERM)
                    time.sleep(chance.uniform(0, 0.06))
            sending.result()
    return output.distinct()
