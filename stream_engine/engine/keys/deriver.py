"""Makes a key's derived columns from its ticks, as `engine/derived.py` defines them."""

import functools
from typing import Any, NamedTuple

import numpy as np

from ...errors import quoted
from ...models.settings import LARGEST
from ...numerics.arrays import Floats
from ..batch import Names, Remarks, Ticks, in_seconds
from ..derived import Definition, Selection, as_operand, definitions, folded, member_field, term_name
from ..expressions import Formula, columns_in, evaluate
from ..timing.joins import joined_name

_MOST_LAYOUTS = 16
_APART = 1 / 3  # if more of a key's ticks than this lack an operand, its operands come separately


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
        places = {folded(name): place for place, name in enumerate(names)}
        for is_input, texts in ((False, selection.values), (True, selection.inputs)):
            for text in texts:
                made = definitions(selection).get(text)
                made = made if isinstance(made, Definition) else None
                shared = made and any(member_field(operand, self._members) for operand in made.operands)
                for member in (None,) if shared or not self._members else self._members:
                    place, seen = self._locate(text, member, places)
                    if place is not None:
                        outputs[folded(names[place])] = _Output(names[place], is_input, place)
                    elif made and made.formula and not self._bars:
                        remarks.note("derived", f"Key {ticks.key!r} has no bars, which {text!r} needs.")
                    elif made and not seen and (output := self._derived(made, member, is_input, places)):
                        # Files that are merged may each define the name from columns of their own.
                        outputs[folded(output.name) + f"\0{text}" * bool(output.absent)] = output
        waiting = (output for output in outputs.values() if folded(output.name) not in outputs)
        if absent := sorted({name for output in waiting for name in output.absent}):
            remarks.note(
                "derived", f"Key {ticks.key!r} has no {quoted(absent)} yet, which an expression needs."
            )
        used = {place for output in outputs.values() for place in output.operands.values()}
        for place, name in enumerate(names):  # those that the source found, and inputs that `--future` adds
            is_input = place >= len(ticks.channels)
            if place not in used if is_input else not selection.named:
                outputs.setdefault(folded(name), _Output(name, is_input, place))
        return sorted(outputs.values(), key=lambda output: output.is_input)

    def _locate(self, name: str, member: str | None, places: dict[str, int]) -> tuple[int | None, bool]:
        """A source's column in these ticks, and whether the key has ever had it."""
        spelt = [folded(joined_name(member, n) if member else n) for n in (folded(name), as_operand(name))]
        if (place := places.get(spelt[0], places.get(spelt[1]))) is not None:
            self._seen.add(spelt[0])
        return place, spelt[0] in self._seen

    def _derived(
        self, made: Definition, member: str | None, is_input: bool, places: dict[str, int]
    ) -> _Output | None:
        """None for a member that has not ticked yet."""
        name, own = made.name, None
        if member:
            name, prefix = joined_name(member, name), f"{folded(member)}."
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
