"""All that a checkpoint holds besides its keys."""

import secrets
from typing import Any

from msgspec import Struct, field

from .logged import Logged
from .recipe import Recipe


def new_lineage() -> int:
    return secrets.randbits(32)


class Origin(Struct):
    """A source that has fed this state."""

    label: str
    live: bool
    cursor: Any = None

    def advance(self, cursor: Any) -> None:
        """As `Source.resume` describes."""
        if isinstance(cursor, dict):
            self.cursor = self.cursor if isinstance(self.cursor, dict) else {}
            for name, value in cursor.items():
                if value is None:
                    self.cursor.pop(name, None)
                else:
                    self.cursor[name] = value
        elif cursor is not None:
            self.cursor = cursor


class Head(Struct):
    recipe: Recipe  # under which the journal's batches are to be processed
    identity: str = field(default_factory=lambda: secrets.token_hex(8))
    lineage: int = field(default_factory=new_lineage)  # changes when a key is reset
    through: int = 0  # the index of the last batch that the keys and the cursors include
    origins: list[Origin] = []  # a source's number is its place here
    unfinished: dict[int, set[str]] = {}  # the engine's
    refused: bool = False  # the recipe does not fit the journal's ticks, so the next run's replaces it

    def number(self, label: str, live: bool, taken: set[int]) -> int:
        """Sources that share a label are told apart by their order."""
        for number, origin in enumerate(self.origins):
            if origin.label == label and number not in taken:
                return number
        self.origins.append(Origin(label, live))
        return len(self.origins) - 1

    def advance(self, logged: Logged) -> None:
        self.origins[logged.origin].advance(logged.cursor)
        self.through = logged.index
