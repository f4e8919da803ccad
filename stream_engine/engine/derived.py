"""Derived columns: `--value NAME=EXPRESSION`, and the same for `--input`.

A source reads the columns that the expressions name, and those are what journals and recordings hold. Each
key then makes its channels and inputs of them. A column whose whole name is such a text is just a column.
"""

import functools
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from msgspec import Struct

from ..errors import UsageError, quoted
from ..models.settings import LARGEST
from ..numerics.arrays import Floats
from .batch import Names, Remarks, Ticks, in_seconds
from .expressions import MAX_CHARACTERS, Formula, Malformed, Tree, columns_in, evaluate, parse, split
from .timing.joins import joined_name

_DEFINITION = re.compile(r"\s*(\w[\w ./-]*?)\s*=(.*)", re.DOTALL)
_ARITHMETIC = re.compile(r"[-+*/^]|\w\(|^\s*(\(|$)")
_CONSTANT = 'it names no column; put a name that is a number in quotes, as in "2"'
_MOST_LAYOUTS = 16
_APART = 1 / 3  # if more of a key's ticks than this lack an operand, its operands come separately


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
        texts = {_fold(d.name): t for t, d in definitions(recorded).items() if isinstance(d, Definition)}
        values, inputs = (tuple(texts.get(_fold(t), t) for t in role) for role in (self.values, self.inputs))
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
                    found[role][_fold(text)] = text
                    names.append(_fold(text))
                    continue
                names.append(_fold(made.name))
                for operand in made.operands:
                    field = _member_field(operand, self.members)
                    if not (field and has) or has(field):  # another member's file may have it
                        found[2 if role else 0].setdefault(_fold(field or operand), field or operand)
                if made.operands and not has:
                    found[role][_fold(text)] = text
        if has and (twice := next((name for name in names if names.count(name) > 1), None)):
            raise UsageError(f"{twice!r} is the name of two columns; give the derived one another.")
        values, inputs, operands = found
        values = {fold: name for fold, name in values.items() if fold not in map(_fold, self.future)}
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
                found[text], trees[_fold(made.name)] = made, tree
            except Malformed as reason:
                found[text] = reason
    return found


def as_operand(name: str) -> str:
    """What a source calls one of `Reading.operands` that is no channel, and so comes as an input."""
    return f"({name})"


def term_name(column: str, index: int) -> str:
    """A formula's first term stands in its own column until the bar closes, and the others in these."""
    return f"{column}\0{index}"


def _fold(name: str) -> str:
    return name.strip().casefold()


def _member_field(operand: str, members: Iterable[str]) -> str | None:
    """The source's field, if the operand is a channel of a join."""
    for member in members:
        if _fold(operand) == _fold(member) or _fold(operand).startswith(f"{_fold(member)}."):
            return operand.strip()[len(member) + 1 :] or "value"
    return None


class _Output(NamedTuple):
    """One of a key's columns: a source's column as it is, or made by a definition."""

    name: str
    is_input: bool
    column: int | None
    definition: Definition | None = None
    operands: dict[str, int | None] = {}  # noqa: RUF012 - each one's column in these ticks
    own: list[int] | None = None  # in a join, the columns of its member
    absent: Names = ()  # the operands that the key has never had


class Made(NamedTuple):
    """Ticks with the key's own columns."""

    ticks: Ticks
    formulas: dict[str, Formula]
    terms: dict[str, Floats]  # by `term_name`


class Deriver:
    """Makes one key's columns, and remembers the operands that come in separate ticks."""

    def __init__(self, members: Names, bars: bool, hold: float, saved: dict[str, Any] | None) -> None:
        """`members` are those of the key, if it is a join. An operand is held for up to `hold` seconds."""
        self._members, self._bars, self._hold = members, bars, hold
        self._seen: set[str] = {*saved["seen"]} if saved else set()
        # By term: its ticks, and those that lacked an operand. By its operand: a value to hold, and its time.
        self._counts: dict[str, list[int]] = saved["counts"] if saved else {}
        self._held: dict[str, list[float]] = saved["held"] if saved else {}
        self._layouts: dict[object, list[_Output]] = {}

    def save(self) -> dict[str, Any]:
        return {"seen": sorted(self._seen), "counts": self._counts, "held": self._held}

    def apply(self, ticks: Ticks, selection: Selection, remarks: Remarks) -> Made:
        given, layout = ticks.values, self._layout(ticks, selection, remarks)
        # Contiguous columns take the same path through numpy whatever their length, and so round alike.
        columns = np.ascontiguousarray(np.where(np.abs(given) <= LARGEST, given, np.nan).T)
        for output in layout:
            if output.absent:  # it does not join the key yet, but the operands that have come are held
                self._terms(output, ticks, columns)
        outputs = [output for output in layout if not output.absent]
        values, formulas, terms = np.empty((len(given), len(outputs))), {}, dict[str, Floats]()
        for place, output in enumerate(outputs):
            if (made := output.definition) is None:
                values[:, place] = given[:, output.column]
                continue
            values[:, place], *others = self._terms(output, ticks, columns)
            if made.formula:
                formulas[output.name] = made.formula
                terms |= {term_name(output.name, n): term for n, term in enumerate(others, 1)}
        names, width = tuple(o.name for o in outputs), sum(not output.is_input for output in outputs)
        own = Ticks(
            ticks.key, ticks.positions, ticks.times, values, names[:width], names[width:], ticks.own_times
        )
        return Made(own, formulas, terms)

    def _layout(self, ticks: Ticks, selection: Selection, remarks: Remarks) -> list[_Output]:
        """The outputs for ticks with these columns, which change only as the key sees new ones."""
        if (outputs := self._layouts.get(shape := (selection, ticks.channels, ticks.inputs))) is None:
            seen, outputs = len(self._seen), self._arrange(ticks, selection, remarks)
            if len(self._seen) > seen or len(self._layouts) >= _MOST_LAYOUTS:
                self._layouts = {}
            self._layouts[shape] = outputs
        return outputs

    def _arrange(self, ticks: Ticks, selection: Selection, remarks: Remarks) -> list[_Output]:
        names, outputs = ticks.channels + ticks.inputs, dict[str, _Output]()
        places = {_fold(name): place for place, name in enumerate(names)}
        for is_input, texts in ((False, selection.values), (True, selection.inputs)):
            for text in texts:
                made = definitions(selection).get(text)
                made = made if isinstance(made, Definition) else None
                shared = made and any(_member_field(operand, self._members) for operand in made.operands)
                for member in (None,) if shared or not self._members else self._members:
                    place, seen = self._locate(text, member, places)
                    if place is not None:
                        outputs[_fold(names[place])] = _Output(names[place], is_input, place)
                    elif made and made.formula and not self._bars:
                        remarks.note("derived", f"Key {ticks.key!r} has no bars, which {text!r} needs.")
                    elif made and not seen and (output := self._derived(made, member, is_input, places)):
                        # Files that are merged may each define the name from columns of their own.
                        outputs[_fold(output.name) + f"\0{text}" * bool(output.absent)] = output
        waiting = (output for output in outputs.values() if _fold(output.name) not in outputs)
        if absent := sorted({name for output in waiting for name in output.absent}):
            remarks.note(
                "derived", f"Key {ticks.key!r} has no {quoted(absent)} yet, which an expression needs."
            )
        used = {place for output in outputs.values() for place in output.operands.values()}
        for place, name in enumerate(names):  # those that the source found, and inputs that `--future` adds
            is_input = place >= len(ticks.channels)
            if place not in used if is_input else not selection.named:
                outputs.setdefault(_fold(name), _Output(name, is_input, place))
        return sorted(outputs.values(), key=lambda output: output.is_input)

    def _locate(self, name: str, member: str | None, places: dict[str, int]) -> tuple[int | None, bool]:
        """A source's column in these ticks, and whether the key has ever had it."""
        spelt = [_fold(joined_name(member, n) if member else n) for n in (_fold(name), as_operand(name))]
        if (place := places.get(spelt[0], places.get(spelt[1]))) is not None:
            self._seen.add(spelt[0])
        return place, spelt[0] in self._seen

    def _derived(
        self, made: Definition, member: str | None, is_input: bool, places: dict[str, int]
    ) -> _Output | None:
        """None for a member that has not ticked yet."""
        name, own = made.name, None
        if member:
            name, prefix = joined_name(member, name), f"{_fold(member)}."
            if own := [place for fold, place in places.items() if f"{fold}.".startswith(prefix)]:
                self._seen.add(prefix)
            if prefix not in self._seen:
                return None
        found = {operand: self._locate(operand, member, places) for operand in made.operands}
        operands, absent = (
            {n: place for n, (place, _) in found.items()},
            [n for n in found if not found[n][1]],
        )
        return _Output(name, is_input, None, made, operands, own, tuple(absent))

    def _terms(self, output: _Output, ticks: Ticks, columns: Floats) -> list[Floats]:
        assert output.definition is not None
        return [self._term(output, index, ticks, columns) for index in range(len(output.definition.terms))]

    def _term(self, output: _Output, index: int, ticks: Ticks, columns: Floats) -> Any:
        assert output.definition is not None
        tree, formula = output.definition.terms[index], output.definition.formula
        operands = {
            name: np.full(columns.shape[1], np.nan) if (c := output.operands[name]) is None else columns[c]
            for name in _operands(tree)
        }
        if not operands:
            counted = True if output.own is None else ~np.isnan(columns[output.own]).all(axis=0)
            return np.where(counted, np.full(columns.shape[1], evaluate(tree, {})), np.nan)
        if len(operands) > 1 and not (formula and formula.aggregates[index] == "sum"):  # a tick counts once
            operands = self._completed(term_name(output.name, index), operands, ticks)
        return evaluate(tree, operands)

    def _completed(self, term: str, operands: dict[str, Floats], ticks: Ticks) -> dict[str, Floats]:
        """Where operands come separately, each keeps its value. Where they come together, a gap is a gap.

        That is judged as each value comes, so a sensor that has failed is not held for being absent.
        """
        values, times = np.array([*operands.values()]), in_seconds(ticks.times)
        missing, keys = np.isnan(values), [f"{term}\0{name}" for name in operands]
        count, partial = self._counts.get(term) or (0, 0)
        if not missing.any():
            self._counts[term] = [count := count + len(times), partial]
            apart = count == 1 or partial > _APART * count
            for key, value in zip(keys, values[:, -1].tolist(), strict=True):
                self._held[key] = [value if apart else np.nan, times.item(-1)]
            return operands
        active = ~missing.all(axis=0)
        counts, partials = count + active.cumsum(), partial + (active & missing.any(axis=0)).cumsum()
        self._counts[term] = [int(counts[-1]), int(partials[-1])]
        lasting = np.where((counts == 1) | (partials > _APART * counts), values, np.nan)
        sources = np.maximum.accumulate(np.where(missing, 0, np.arange(1, len(times) + 1)), axis=1)
        for row, key in enumerate(keys):
            value, time = self._held.get(key) or (np.nan, np.nan)
            held, since = np.append(value, lasting[row])[sources[row]], np.append(time, times)[sources[row]]
            self._held[key] = [held.item(-1), since.item(-1)]
            np.copyto(values[row], held, where=missing[row] & active & ~(times - since > self._hold))
        return dict(zip(operands, values, strict=True))


_operands = functools.lru_cache(maxsize=1024)(columns_in)
