"""Alerts in the engine: their rules, when they start and end, and what is stored of them."""

import numpy as np
import pytest
from msgspec.structs import asdict
from support.events import batch, nanoseconds, series
from support.streams import engine_for, processed

from stream_engine.engine.alerts.rules import Anomaly, Limit, Silent, parse_alert
from stream_engine.engine.batch import Batch, Uptime
from stream_engine.engine.options import AlertOptions, EngineOptions, RoutedAlertOptions
from stream_engine.engine.plan import Recipe, make_plan
from stream_engine.errors import UsageError

HOUR = 3600 * 10**9


def events(engine, *batches):
    for each in batches:
        processed(engine, each)
    return engine.take_events()


def brief(found):
    return [(event.alert, event.status, event.seq) for event in found]


def minutes(values, start=0, **facts):
    return series(60 * np.arange(start, start + len(values)), values, **facts)


def restarted(engine, stored=None, **options):
    """An engine with other options, on a checkpoint of this one."""
    stored = (stored or {}) | dict(engine.changes())
    engine = engine_for(stored.get, **options)
    engine.watch(stored)
    return engine


@pytest.mark.parametrize(
    ("text", "condition"),
    [
        ("used > 95 within 14d", Limit("used", True, 95, 336 * HOUR)),
        (" Free Space<=-1e3 WITHIN 2 days ", Limit("free space", False, -1000, 48 * HOUR, inclusive=True)),
        ("> 5", Limit("", True, 5)),
        ("silent > 3", Limit("silent", True, 3)),
        ("Anomaly", Anomaly()),
        ("silent", Silent()),
        ("silent 1h", Silent(HOUR)),
        ("silent for 1h", Silent(HOUR)),
    ],
)
def test_rules(text, condition):
    alert = parse_alert(text, AlertOptions())
    assert (alert.name, alert.condition) == (text.strip(), condition)


@pytest.mark.parametrize(
    ("text", "options", "said"),
    [
        ("", {}, "is not a rule"),
        ("used", {}, "is not a rule"),
        ("used = 95", {}, "is not a rule"),
        ("1 < used < 95", {}, "is not a rule"),
        ("used > 95%", {}, "'95%' is not a number"),
        ("used > nan", {}, "not a number"),
        ("used > 95 within soon", {}, "not a duration"),
        ("silent 0s", {}, "not a duration"),
        ("x" * 2000, {}, "over 1,000 characters"),
        ("used > 95", {"probability": 80}, "between 0 and 1"),
        ("used > 95", {"clear": 96}, "below 95"),
        ("used < 5", {"clear": 4}, "above 5"),
        ("anomaly", {"clear": 4}, "are for limits"),
        ("anomaly", {"hold": "a while"}, "not a duration"),
    ],
)
def test_bad_rules(text, options, said):
    with pytest.raises(UsageError, match=said):
        parse_alert(text, AlertOptions(**options))


def test_two_rules_cannot_share_a_name_and_keys():
    with pytest.raises(UsageError, match="its own name"):
        engine_for(alert=("value > 5",), alerts=(("value > 5", AlertOptions(hold="1m")),))


def test_an_event_at_each_change():
    firing, resolved = events(engine_for(alert=("value > 5",)), minutes([1] * 40 + [9] * 40 + [1] * 40))
    assert asdict(firing) | {"expected": None, "earliest": None, "latest": None} == {
        "alert": "value > 5",
        "status": "firing",
        "key": "a",
        "channel": "value",
        "seq": 41,
        "time": "2023-11-15T00:40:00Z",
        "observed": 9,
        "probability": 1,
        "expected": None,
        "earliest": None,
        "latest": None,
        "message": "a: value is 9, which is above 5",
    }
    assert (resolved.status, resolved.observed, resolved.expected) == ("resolved", 1, None)
    assert resolved.message == "a: 'value > 5' is over, and value is 1"


def test_it_must_hold_for_its_time_and_ends_at_its_clearing_level():
    values = [1] * 10 + [9] * 3 + [1] * 10 + [9] * 10 + [4, 6] * 20 + [1] * 40
    engine = engine_for(alerts=(("value > 5", AlertOptions(hold="3m", clear=3, name="hot")),))
    firing, resolved = events(engine, minutes(values))
    assert (firing.alert, firing.seq) == ("hot", 27)
    assert resolved.seq > 73


def test_a_tick_with_an_old_time_does_not_cut_the_wait_short():
    engine = engine_for(every="tick", alerts=(("value > 5", AlertOptions(hold="3m")),))
    (firing,) = events(engine, series([0, -9000, 60, 120, 180, 240, 300], [9] * 7))
    assert firing.seq == 6


def test_a_rule_for_a_channel_that_a_key_lacks_is_named():
    processed(engine_for(alert=("usde > 5", "value > 5")), given := minutes([1, 2]))
    assert [text for _, text in given.remarks.notes if "Alert" in text] == [
        "Alert 'usde > 5' does not watch key 'a', which has only 'value'."
    ]


def test_the_first_rule_of_a_name_that_matches_a_key_watches_it():
    strict = ("value > 2", AlertOptions(name="high", match="cold/*"))
    engine = engine_for(alerts=(strict, ("value > 5", AlertOptions(name="high"))))
    found = events(engine, batch([(0, 3, "cold/a"), (0, 3, "b"), (0, 7, "c"), (0, 7, "cold/d")]))
    assert [event.key for event in found] == ["cold/a", "c", "cold/d"]


@pytest.mark.parametrize("options", [{}, {"every": "5m"}])
def test_events_do_not_depend_on_batches_or_restarts(options):
    chance = np.random.default_rng(0)
    values = 5 * np.sin(np.arange(1500) / 40) + chance.normal(0, 0.1, 1500)
    values[1000] += 30
    times = 60 * (np.arange(1500) + 100 * (np.arange(1500) > 700))
    options = options | {
        "alert": ("value > 4 within 30m", "anomaly", "silent"),
        "alerts": (("value < -4", AlertOptions(hold="10m")),),
    }
    expected = events(engine_for(**options), series(times, values))
    assert {event.alert for event in expected} >= {"value > 4 within 30m", "silent", "value < -4"}
    engine, found = engine_for({}.get, **options), []
    for rows in np.split(np.arange(1500), np.unique(chance.integers(1, 1500, 60))):
        found += events(engine, series(times[rows], values[rows]))
        engine = restarted(engine, **options)
    assert found == expected


def test_rules_that_change_between_runs():
    engine = engine_for(
        {}.get, alert=("value > 5", "value > 6"), alerts=(("value > 7", AlertOptions(name="n")),)
    )
    assert len(events(engine, minutes([1] * 30 + [9] * 5))) == 3
    engine = restarted(
        engine, alert=("value > 5", "value > 8"), alerts=(("value > 7.5", AlertOptions(name="n")),)
    )
    standings = engine.keys.last_record("a").standings
    assert {one.alert: one.firing for one in standings} == {"n": True, "value > 5": True, "value > 8": False}
    removed, added = events(engine, minutes([9] * 5, 35))
    assert brief([removed, added]) == [("value > 6", "resolved", 36), ("value > 8", "firing", 36)]
    assert removed.message == "a: 'value > 6' is no longer a rule"
    engine = restarted(engine)
    assert [event.status for event in events(engine, minutes([9] * 5, 40))] == ["resolved"] * 3
    assert events(restarted(engine), minutes([9] * 5, 45)) == []


def test_a_rule_that_is_renamed_or_raised_is_judged_anew():
    def named(rule, name):
        return rule, AlertOptions(name=name)

    engine = engine_for({}.get, alerts=(named("value > 5", "old"), named("value > 6", "raised")))
    assert len(events(engine, minutes([1] * 30 + [9] * 5))) == 2
    engine = restarted(engine, alerts=(named("value > 5", "new"), named("value > 50", "raised")))
    found = [(event.alert, event.status) for event in events(engine, minutes([9] * 30, 35))]
    assert found == [("old", "resolved"), ("new", "firing"), ("raised", "resolved")]


def test_a_new_rule_learns_from_the_key_s_window():
    engine, hours = engine_for({}.get), np.arange(505)
    used = 60 + hours / 24 + np.random.default_rng(0).normal(0, 0.05, len(hours))
    processed(engine, series(3600 * hours[:500], used[:500]))
    engine = restarted(engine, alert=("value > 90 within 14d",))
    (firing,) = events(engine, series(3600 * hours[500:], used[500:]))
    assert (firing.seq, firing.expected[:9]) == (501, "2023-12-1")


def test_a_topic_of_bare_numbers_names_its_channel():
    ticks = batch([(0, 9, "freezer/temperature"), (0, 9, "freezer/humidity")])
    assert [event.key for event in events(engine_for(alert=("Temperature > 5",)), ticks)] == [
        "freezer/temperature"
    ]


@pytest.mark.parametrize("seed", range(3))
def test_a_value_that_hovers_at_the_limit_does_not_flap(seed):
    level = np.concatenate([np.full(200, 2.0), np.full(1000, 5.0), np.full(200, 2.0)])
    values = level + np.random.default_rng(seed).normal(0, 0.2, len(level))
    found = events(engine_for(alert=("value > 5",)), minutes(values))
    assert 2 <= len(found) <= 6
    assert found[-1].status == "resolved"


def test_a_history_is_not_told_of_but_what_still_holds_after_it_is():
    engine = engine_for(alert=("value > 5",))
    engine.learn(minutes([1, 9, 1] * 10 + [9] * 5))
    assert brief(events(engine, minutes([9, 9], 35))) == [("value > 5", "firing", 36)]


def test_the_addresses_of_an_alert_s_sinks_are_not_stored():
    own = RoutedAlertOptions(to=("https://example.org/s3cret",), hold="1m")
    recipe = Recipe.of(make_plan(EngineOptions(alerts=(("anomaly", own),))))
    assert b"s3cret" not in recipe.to_bytes()
    assert Recipe.from_bytes(recipe.to_bytes()) == recipe


# Silence


def live(second, *keys, source=0, sources=()):
    """A live source's batch, after it has listened for that long."""
    uptime = Uptime(round(second * 1e9), nanoseconds(second), sources)
    return batch([(second, 1, key) for key in keys], second, source=source, uptime=uptime)


def test_a_key_that_falls_silent_out_of_memory_and_across_restarts():
    options = {"alert": ("silent 1m",)}
    engine = engine_for({}.get, **options)
    assert events(engine, live(0, "a", "b"), live(10, "a", "b"), live(50, "b")) == []
    stored = dict(engine.changes())
    engine = restarted(engine, **options)
    assert not engine.keys.resident
    assert not engine.wakes_for(live(69)) or events(engine, live(69)) == []
    assert engine.wakes_for(live(70))
    (firing,) = events(engine, live(70), live(80))
    assert (firing.key, firing.seq, firing.time, firing.observed) == ("a", 2, "2023-11-15T00:01:10Z", None)
    assert firing.message == "a: no tick has come for 60 seconds"
    assert [*engine.keys.resident] == ["a"]
    engine = restarted(engine, stored, **options)
    assert engine.keys.last_record("a").standings[0].firing
    assert brief(events(engine, live(100, "b"), live(120, "a"))) == [("silent 1m", "resolved", 3)]


def test_each_key_is_timed_by_its_own_source_until_a_run_lacks_that():
    engine = engine_for(alert=("silent 1m",))
    assert events(engine, live(0, "a"), live(0, source=1, sources=(0, 1)), live(500, source=1)) == []
    assert events(engine, live(500, source=1, sources=(1,)), live(559, source=1)) == []
    assert brief(events(engine, live(560, source=1))) == [("silent 1m", "firing", 1)]


def test_a_stored_key_that_never_ticks_is_silent_under_a_new_rule():
    engine = engine_for({}.get)
    processed(engine, minutes([1] * 100))
    engine = restarted(engine, alert=("silent",))
    assert events(engine, live(0), live(290)) == []
    (firing,) = events(engine, live(330))
    assert firing.message == "a: no tick has come for 5 minutes, and they are usually 60 seconds apart"


def silences(times):
    return [
        e
        for e in events(engine_for(alert=("silent",), every="tick"), series(times, times))
        if e.status == "firing"
    ]


def test_a_gap_in_a_file_is_a_silence():
    firing, resolved = events(
        engine_for(alert=("silent 1h",)), minutes([1] * 50), minutes([1] * 9, 200), Batch()
    )
    assert (firing.seq, firing.time) == (50, "2023-11-15T01:49:00Z")
    assert (resolved.seq, resolved.time) == (51, "2023-11-15T03:20:00Z")


def test_ticks_at_random_times_are_not_silent_until_they_stop():
    times = np.random.default_rng(0).exponential(60, 10_000).cumsum()
    assert [event.seq for event in silences(np.append(times, times[-1] + 1800))] == [10_000]


def test_nights_become_usual_and_a_missing_day_does_not():
    days = [day for day in range(30) if day != 20]
    times = np.concatenate([day * 86_400 + np.arange(8 * 3600, 18 * 3600, 600) for day in days])
    assert [event.seq // 60 for event in silences(times)] == [1, 2, 3, 20]


def test_an_outage_does_not_make_long_gaps_usual():
    engine, listened = engine_for(alert=("silent",)), 0
    for second in (hour * 3600 + step * 10 for hour in range(6) for step in range(30)):
        each = live(second, "a")
        each.uptime = each.uptime._replace(listened=(listened := listened + 10) * 10**9)
        assert events(engine, each) == []
    assert len(events(engine, live(listened + 60))) == 1
