"""Filling templates, beside the same done in Python; and a batch's text, however it is cut into pieces."""

from itertools import chain, repeat

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from stream_engine.adapters.formats import lines
from stream_engine.adapters.formats.templates import Items, Lines, Templates, slot, spelt
from stream_engine.adapters.formats.text import Encoder
from support.streams import batches_of, engine_for, processed, stamp

TEXTS = st.text(max_size=20).map(str.encode)
ITEMS = st.lists(st.text("0123456789-+.e", max_size=26).map(str.encode), min_size=1, max_size=9)


@settings(deadline=None)
@given(
    st.lists(st.lists(TEXTS | st.integers(0, 2), max_size=6), min_size=1, max_size=3),
    st.lists(st.tuples(ITEMS, st.integers(1, 5), st.integers(1, 3)), min_size=3, max_size=3),
    st.integers(0, 99),
)
def test_each_slot_takes_the_next_items_of_its_array(templates, arrays, seed):
    chosen = np.random.default_rng(seed).integers(len(templates), size=(4, 2))
    runs = [
        [b",".join(items[(n * run + k) % len(items)] for k in range(run)) for n in range(48)]
        for items, run, _ in arrays
    ]
    left = [
        chain.from_iterable([repeat(run, uses) for run in own])
        for own, (*_, uses) in zip(runs, arrays, strict=True)
    ]
    expected = [
        b"".join(part if isinstance(part, bytes) else next(left[part]) for n in row for part in templates[n])
        for row in chosen
    ]
    texts = [b"".join(part if isinstance(part, bytes) else slot(part) for part in own) for own in templates]
    given = [Items(b",".join(own), run, uses) for own, (_, run, uses) in zip(runs, arrays, strict=True)]
    filled = Templates(texts).fill(chosen, given)
    assert filled.split() == expected
    assert bytes(filled.text) == b"".join(line + b"\n" for line in expected)


def test_an_empty_text_takes_no_line():
    made = Lines.of(texts := [b"", b"a", b"", b"b\nc", b""])
    assert (made.text, made.split()) == (b"a\nb\nc\n", texts)


@pytest.mark.parametrize(
    "texts",
    [
        ["1678-01-01T00:00:00", "1969-12-31T23:59:59", "1970-01-01T00:00:00", "2262-01-01T10:00:00"],
        ["2024-02-29T00:00:10", "2024-02-29T00:00:10.25", "2024-02-29T00:00:10.000000001"],
        ["2024-02-29T00:00:10", None],
    ],
)
def test_times_are_spelt_in_rfc_3339_with_no_spare_zeros(texts):
    expected = ",".join(f'"{text}Z"' if text else "null" for text in texts)
    assert bytes(spelt(np.array(texts, "M8[ns]"))).decode() == expected


@pytest.mark.parametrize("format", ["nested", "flat", "long", "influx"])
@pytest.mark.parametrize("keys", ["aa", "ab", "abc"])
def test_pieces_of_any_size_give_the_same_text(monkeypatch, format, keys):
    wide = {"c": {"other": 1.5}}
    ticks = [
        {"key": key, "time": stamp(len(keys) * i + n), "value": i % 7 + n} | wide.get(key, {})
        for i in range(50)
        for n, key in enumerate(keys)
    ]
    batch = processed(engine_for(horizon=3, quantile=(0.1,)), *batches_of(ticks))
    whole = [*Encoder(format, "all").keyed_texts(batch)]
    assert {key for key, _ in whole} == set(keys)
    for at_once in (1, 20):
        monkeypatch.setattr(lines, "NUMBERS_AT_ONCE", at_once)
        assert [*Encoder(format, "all").keyed_texts(batch)] == whole
        assert b"".join(Encoder(format, "all").blocks(batch)) == b"".join(text + b"\n" for _, text in whole)
