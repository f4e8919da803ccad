"""Stores record arrays by field name, so that a later release can add or drop a field."""

from typing import Any

from ...numerics.arrays import Records


def save_fields(array: Records) -> dict[str, list[Any]]:
    return {name: array[name].tolist() for name in array.dtype.names}


def restore_fields(array: Records, fields: dict[str, list[Any]], but: tuple[str, ...] = ()) -> None:
    for name in array.dtype.names:
        if name in fields and name not in but:
            array[name] = fields[name]
