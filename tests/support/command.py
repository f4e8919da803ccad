"""The installed `stream-engine` command, as a child process."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

COMMAND = str(Path(sys.executable).with_name("stream-engine"))
PATIENCE = 180  # seconds before a hang fails a test; long enough for a first compile


def _environment(variables):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("STREAM_ENGINE_")}
    return inherited | (variables or {})


def run(*arguments, stdin=b"", variables=None):
    command = [COMMAND, *map(str, arguments)]
    done = subprocess.run(
        command, input=stdin, capture_output=True, env=_environment(variables), timeout=PATIENCE
    )
    done.stderr = done.stderr.decode()
    return done


@contextmanager
def started(*arguments, variables=None, **streams):
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | streams
    with subprocess.Popen([COMMAND, *map(str, arguments)], env=_environment(variables), **streams) as process:
        try:
            yield process
        finally:
            process.kill()


def records_in(output):
    return [json.loads(line) for line in output.splitlines()]


def wait_for_log(process, text):
    assert any(text in line.decode() for line in process.stderr), f"the run ended without logging {text!r}"


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


def finish(process):
    """Stop it cleanly, and give the rest of its log."""
    process.send_signal(signal.SIGTERM)
    log = process.stderr.read().decode()
    assert process.wait(PATIENCE) == 0, log
    return log
