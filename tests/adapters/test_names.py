"""What a name alone says about a column or field."""

import pytest
from stream_engine.adapters import names


@pytest.mark.parametrize(
    "name",
    ["uplink.f_cnt", "fCnt", "header.seq", "Frame Counter", "Sample No.", "linkquality", "update.progress"],
)
def test_counters_and_upkeep_are_not_measurements(name):
    assert names.is_bookkeeping(name)


@pytest.mark.parametrize(
    "name", ["count", "row_count", "uv.index", "energy_counter", "update", "NO", "frame_ms"]
)
def test_measurements_with_similar_names(name):
    assert not names.is_bookkeeping(name)


def test_what_ignore_leaves_out():
    given = ["RSSI", "rssi2", "Price [EUR]", "Price E", "radio.snr", "radios", "qc_a", "a_qc_"]
    patterns = ("rssi", "price [eur]", "radio", "QC_*")
    assert [name for name in given if not names.is_ignored(name, patterns)] == [
        "rssi2",
        "Price E",
        "radios",
        "a_qc_",
    ]
