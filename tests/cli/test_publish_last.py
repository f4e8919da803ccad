import numpy as np
from support.command import records_in, run


def sales(path, days):
    """`days` gives each key's rows."""
    rows = [
        f"{np.datetime64('2026-01-01') + day},{key},{20 + day % 7 + day * 37 % 11 / 10}\n"
        for day in range(max(days.values()))
        for key in days
        if day < days[key]
    ]
    path.write_text("time,key,sold\n" + "".join(rows))
    return path


def last_of(records):
    return {record["key"]: record for record in records}


def test_each_key_gets_only_its_last_record(tmp_path):
    path = sales(tmp_path / "sales.csv", {"a": 9000, "b": 50, "c": 3})
    done = run("run", path, "--publish", "last", "--horizon", 2)
    assert records_in(done.stdout) == [*last_of(records_in(run("run", path, "--horizon", 2).stdout)).values()]
    assert "3 records for 3 keys" in done.stderr


def test_with_state_keys_with_no_new_tick_are_written_too(tmp_path):
    arguments = "run", tmp_path / "sales.csv", "--publish", "last", "--state", tmp_path / "state"
    sales(tmp_path / "sales.csv", {"a": 60, "b": 50})
    before = records_in(run(*arguments).stdout)
    assert records_in(run(*arguments).stdout) == before
    sales(tmp_path / "sales.csv", {"a": 70, "b": 50})
    after = records_in(run(*arguments).stdout)
    assert sorted((record["key"], record["seq"]) for record in after) == [("a", 70), ("b", 50)]
    assert last_of(after)["b"] == last_of(before)["b"]
