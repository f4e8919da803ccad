import pytest

from stream_engine.engine.ports import Port
from stream_engine.runtime.stats import RunStats
from stream_engine.web.metrics import problems

NOW = 1000.0


def stats_with(**facts):
    stats = RunStats()
    vars(stats).update({"started": True} | facts)
    return stats


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        ({}, []),
        ({"started": False}, ["the sources and sinks are still being opened"]),
        ({"writing_since": {"out": NOW - 9}, "waiting_since": NOW - 29}, []),
        ({"writing_since": {"out": NOW - 11}}, ["sink out has been blocked for 11 s"]),
        ({"waiting_since": NOW - 31, "waiting": 5000}, ["the lag is 31 s, with 5,000 ticks waiting"]),
        ({"state_error": "the disk is full"}, ["the state cannot be written: the disk is full"]),
    ],
)
def test_each_problem_is_named(facts, expected):
    assert problems(stats_with(**facts), [Port()], NOW) == expected


def test_a_sink_that_has_lost_its_link_is_a_problem_even_with_nothing_to_send():
    sink = Port()
    sink.label, sink.connected = "out", False
    assert problems(stats_with(), [sink], NOW) == ["sink out is down"]
