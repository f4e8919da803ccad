"""Signals, pipes and terminals."""

import os
import pty
import signal
from contextlib import suppress

import pyarrow.parquet
import pytest
from support.command import PATIENCE, records_in, started, wait_for_log
from support.streams import json_lines, save

MANY_ROWS = "x\n" + "1\n2\n" * 5000


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_flushes_a_run_that_is_waiting_for_input(tmp_path, number):
    with started("run", "-", "--to", tmp_path / "out.parquet") as process:
        os.write(process.stdin.fileno(), b"1\n2\n")
        wait_for_log(process, "First message")
        os.write(process.stdin.fileno(), b"3\n4\n5")  # the last line is unfinished
        process.send_signal(number)
        assert process.wait(PATIENCE) == 0
    assert pyarrow.parquet.read_table(tmp_path / "out.parquet")["observed"].to_pylist() == [1, 2, 3, 4]


def test_a_first_run_says_that_it_is_compiling_and_a_second_signal_ends_it(tmp_path):
    with started("run", "-", variables={"NUMBA_CACHE_DIR": str(tmp_path)}) as process:
        os.write(process.stdin.fileno(), b"1\n2\n" * 50)  # the first few ticks alone compile too quickly
        wait_for_log(process, "Compiling")
        process.send_signal(signal.SIGINT)
        wait_for_log(process, "interrupt again")
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE) == 1
        assert b"Traceback" not in process.stderr.read()


def test_a_signal_ends_a_replay_on_a_whole_record(tmp_path):
    with started("run", save(tmp_path, MANY_ROWS), "--horizon", 400) as process:
        first = process.stdout.readline()
        process.send_signal(signal.SIGTERM)
        records = records_in(first + process.stdout.read())
        assert process.wait(PATIENCE) == 0
    assert len(records) == records[-1]["seq"] < 10_000


def test_a_closed_pipe_ends_the_run_quietly(tmp_path):
    with started("run", save(tmp_path, MANY_ROWS)) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.wait(PATIENCE) == 0
        assert b"Error" not in process.stderr.read()


def on_a_terminal(*arguments):
    screen, terminal = pty.openpty()
    shown = b""
    variables = {"TERM": "xterm", "COLUMNS": "120"}
    with started(*arguments, stdout=terminal, stderr=terminal, variables=variables) as process:
        os.close(terminal)
        with suppress(OSError):  # Linux ends a terminal's output with an error
            while more := os.read(screen, 65536):
                shown += more
        os.close(screen)
        assert process.wait(PATIENCE) == 0
    return shown.decode()


def test_a_terminal_gets_a_table_in_which_keys_stay_text(tmp_path):
    shown = on_a_terminal("run", save(tmp_path, json_lines([{"key": "[/b]\x1b[2J", "x": 1234}]), "a.jsonl"))
    assert "[/b]\\x1b[2J" in shown
    assert "\x1b[2J" not in shown
    assert "1234" in shown
    assert '"channels"' not in shown


def test_a_terminal_gets_a_progress_bar_when_records_go_elsewhere(tmp_path):
    assert "100%" in on_a_terminal("run", save(tmp_path, MANY_ROWS), "--to", tmp_path / "out.jsonl")
