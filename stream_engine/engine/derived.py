"""Derived columns: `--value NAME=EXPRESSION`, and the same for `--input`.

A source reads the columns that the expressions name, and those are what journals and recordings hold. Each
key's `Deriver` makes its columns of them. A column whose whole name is such a text is just a column.
"""

import functools
import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Self

from msgspec import Struct

from ..errors import UsageError
from .batch import Names
from .expressions import MAX_CHARACTERS, Formula, Malformed, Tree, columns_in, parse, split

_DEFINITION = re.compile(r"\s*(\w[\w ./-]*?)\s*=(.*)", re.DOTALL)
_ARITHMETIC = re.compile(r"[-+*/^]|\w\(|^\s*(\(|$)")
_CONSTANT = 'it names no column; put a name that is a number in quotes, as in "2"'


class Definition(NamedTuple):
    """One `NAME=EXPRESSION`."""

    name: str
    operands: Names
    terms: tuple[Tree, ...]
    formula: Formula | None


class Selection(Struct, frozen=True):
    """One source's `--value` and `--input`, as they were written."""

    values: Names = ()
    inputs: Names = ()
    named: bool = False  # otherwise the channels that the source finds are kept

    @classmethod
    def of(cls, values: Names, inputs: Names) -> Self:
        return cls(values, inputs, bool(values))

    @classmethod
    def union(cls, parts: Sequence["Selection"]) -> Self:
        values, inputs = (
            tuple(dict.fromkeys(t for part in parts for t in getattr(part, role)))
            for role in ("values", "inputs")
        )
        return cls(values, inputs, all(part.named for part in parts))

    @property
    def defined(self) -> list[Definition]:
        return [each for each in definitions(self).values() if isinstance(each, Definition)]

    def over(self, recorded: "Selection") -> "Selection":
        """For a replay, in which a name alone means what it did when it was recorded."""
        texts = {folded(d.name): t for t, d in definitions(recorded).items() if isinstance(d, Definition)}
        values, inputs = (tuple(texts.get(folded(t), t) for t in role) for role in (self.values, self.inputs))
        if self.named:
            return Selection(values, inputs, True)
        return Selection(recorded.values, inputs or recorded.inputs, recorded.named)


class Columns(Struct, frozen=True):
    """Finds what a source must read for a selection."""

    selection: Selection
    members: Names  # of joins
    future: Names

    def to_read(self, has: Callable[[str], object] | None) -> tuple[Names, Names, Names]:
        """`Reading.values`, `inputs` and `operands`.

        `has` tells a source's columns, if they are known. If not, a text is read both ways.
        """
        found: list[dict[str, str]] = [{}, {}, {}]
        names = []
        for role, texts in enumerate((self.selection.values, self.selection.inputs)):
            for text in texts:
                made = definitions(self.selection).get(text)
                if isinstance(made, Malformed) and has and not has(text):
                    raise _refusal(text, made)
                if not isinstance(made, Definition) or (has and has(text)):
                    found[role][folded(text)] = text
                    names.append(folded(text))
                    continue
                names.append(folded(made.name))
                for operand in made.operands:
                    field = member_field(operand, self.members)
                    if not (field and has) or has(field):  # another member's file may have it
                        found[2 if role else 0].setdefault(folded(field or operand), field or operand)
                if made.operands and not has:
                    found[role][folded(text)] = text
        if has and (twice := next((name for name in names if names.count(name) > 1), None)):
            raise UsageError(f"{twice!r} is the name of two columns; give the derived one another.")
        values, inputs, operands = found
        values = {fold: name for fold, name in values.items() if fold not in map(folded, self.future)}
        inputs = {
            fold: name
            for fold, name in (operands | inputs if values else inputs).items()
            if fold not in values
        }
        operands = {fold: name for fold, name in operands.items() if fold not in values | inputs}
        return (*values.values(),), (*inputs.values(),), (*operands.values(),)

    def check_for_stream(self) -> None:
        """A stream's fields are not known ahead, so a text that has the look of an expression must be one."""
        for text, made in definitions(self.selection).items():
            if (
                isinstance(made, Malformed)
                and str(made) != _CONSTANT
                and _ARITHMETIC.search(text.partition("=")[2])
            ):
                raise _refusal(text, made)


def is_calculation(text: str) -> bool:
    """Whether it is a sound `NAME=EXPRESSION` that does more than rename a column."""
    made = definitions(Selection((text,))).get(text)
    return isinstance(made, Definition) and (made.formula is not None or made.terms[0][0] != "column")


def _refusal(text: str, reason: Malformed) -> UsageError:
    return UsageError(f"{text!r} is neither a column nor an expression: {reason}.")


@functools.lru_cache(maxsize=256)
def definitions(selection: Selection) -> dict[str, Definition | Malformed]:
    """By text, for those of the form `NAME=...`."""
    found: dict[str, Definition | Malformed] = {}
    trees: dict[str, Tree] = {}
    for text in selection.values + selection.inputs:
        if len(text) > MAX_CHARACTERS and "=" in text:
            raise UsageError(
                f"The expression {text[:40]!r}… is over {MAX_CHARACTERS} characters; shorten it."
            )
        if parts := _DEFINITION.fullmatch(text):
            try:
                tree = parse(parts[2], trees)
                made = Definition(parts[1], columns_in(tree), *split(tree))
                if not (made.operands or re.search(r"(?i)count\s*\(\s*\)", text)):
                    raise Malformed(_CONSTANT)
                found[text], trees[folded(made.name)] = made, tree
            except Malformed as reason:
                found[text] = reason
    return found


def as_operand(name: str) -> str:
    """What a source calls one of `Reading.operands` that is no channel, and so comes as an input."""
    return f"({name})"


def term_name(column: str, index: int) -> str:
    """A formula's first term stands in its own column until the bar closes, and the others in these."""
    return f"{column}\0{index}"


def folded(name: str) -> str:
    return name.strip().casefold()


def member_field(operand: str, members: Iterable[str]) -> str | None:
    """The source's field, if the operand is a channel of a join."""
    for member in members:
        if folded(operand) == folded(member) or folded(operand).startswith(f"{folded(member)}."):
            return operand.strip()[len(member) + 1 :] or "value"
    return None
