"""Nested records, which are spelt many keys at a time, beside the arrays that they come from."""

import json

import numpy as np
import pytest
from stream_engine.adapters.formats import json as json_format
from stream_engine.adapters.formats import lines
from support.streams import batches_of, engine_for, processed, stamp

from stream_engine.engine.options import KeyOptions
from stream_engine.engine.records import newest


def plain(numbers):
    return np.where(np.isfinite(numbers), numbers, None).tolist()


@pytest.mark.parametrize("at_once", [1, 200, 10**6])
def test_keys_of_any_shape_and_name_share_a_batch(monkeypatch, at_once):
    monkeypatch.setattr(lines, "NUMBERS_AT_ONCE", at_once)
    kinds = [
        lambda i: {"key": '100%b "[a]",\n', "time": stamp(i), "%d": i % 7, "é],": None if i % 5 else 1e-30},
        lambda i: {"key": "short", "time": i / 2, "value": -1e20 * (i % 3)},
        lambda i: {"key": "b", "value": i},
        lambda i: {"key": "c", "time": stamp(i), "value": i**2},
    ]
    messages = [kind(i) for i in range(60) for kind in kinds]
    engine = engine_for(horizon=3, model="kalman", keys=(("short", KeyOptions(horizon=1, level=0.5)),))
    batch = processed(engine, *batches_of(messages))
    keys, texts = zip(*json_format.keyed_texts(batch, "nested"), strict=True)
    found = [json.loads(text) for text in texts]
    assert [(r["key"], r["time"]) for r in found] == [(m["key"], m.get("time")) for m in messages]
    assert list(keys) == [message["key"] for message in messages]
    lone = [newest(records, len(batch) - place) for place, records in enumerate(batch)][-4:]
    assert json_format.texts(lone, "nested") == [texts[one.positions[-1]] for one in batch[:-5:-1]]
    for records in batch:
        fc = records.forecast
        for row, position in enumerate(records.positions):
            record = found[position]
            facts = (records.seqs[row], plain(records.steps[row]), records.level, fc.ready[row])
            assert (record["seq"], record["step"], record["level"], record["ready"]) == facts
            assert record["channels"] == {
                name: {"observed": plain(records.observed[row, c]), "model": fc.model[row, c]}
                | {
                    field: plain(getattr(fc, field)[row, ..., c])
                    for field in ("value", "lower", "upper", "skill", "surprise")
                }
                for c, name in enumerate(records.channels)
            }
