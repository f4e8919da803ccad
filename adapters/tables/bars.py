"""Knows a price bar by its numbers, where its columns have no names or are in another language."""

import numpy as np

from stream_engine.numerics.arrays import Floats

from .table import Column, Table

_ORDERS = ([0, 1, 2, 3], [1, 2, 3, 0])  # of open, high, low and close; Investing.com puts the close first


def close_of_bar(table: Table, columns: list[Column], decimal: str) -> Column | None:
    """The close, if the first four columns behave as a bar."""
    if len(columns) < 4:
        return None
    cells = np.array([table.sampled(column.number(decimal)) for column in columns[:4]], dtype=float)
    cells = cells[:, np.isfinite(cells).all(axis=0)]
    return next((columns[order[3]] for order in _ORDERS if _is_bar(*cells[order])), None)


def _is_bar(opening: Floats, high: Floats, low: Floats, close: Floats) -> bool:
    top, bottom = np.maximum(opening, close), np.minimum(opening, close)
    if (high < top).any() or (low > bottom).any() or (close >= opening).all() or (close <= opening).all():
        return False
    # A bar opens about where its neighbour closed, which two sensors between two others would not.
    jump = min(np.abs(opening[1:] - close[:-1]).sum(), np.abs(opening[:-1] - close[1:]).sum())
    return bool(jump < 0.9 * np.abs(close - opening).sum())
