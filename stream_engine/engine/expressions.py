"""The expressions of derived columns: parsed into trees of tuples, and worked out on arrays.

A tree is ("number", x), ("column", name), ("term", index), or an operation's name followed by its arguments.
"""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..numerics.arrays import Floats
from .limits import MAX_NAME_LENGTH

MAX_CHARACTERS, MAX_NODES, MAX_DEPTH = MAX_NAME_LENGTH, 200, 32

Tree = tuple[Any, ...]

_LEAVES = ("number", "column", "term")
_TOKEN = re.compile(
    r"""\s*(?:(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)(?![\w.])
        |(?P<word>\w[\w.]*(?:\ +\w[\w.]*)*)
        |(?P<quoted>"[^"]+"|'[^']+'|`[^`]+`)
        |(?P<mark>\*\*|[<>=!]=|[-+*/^(),<>])
        |(?P<stray>\S))""",
    re.VERBOSE,
)
_COMPARISONS = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal}
_COMPARISONS |= {"==": np.equal, "!=": np.not_equal}
_BINDING = dict.fromkeys(_COMPARISONS, 1) | {"+": 2, "-": 2, "*": 3, "/": 3, "^": 4}
_FUNCTIONS = {"abs": np.abs, "sqrt": np.sqrt, "log": np.log, "exp": np.exp, "sign": np.sign}


def _strict(function: Callable[..., Any]) -> Callable[..., Any]:
    """Missing wherever an argument is, which numpy's comparisons and powers are not."""
    return lambda a, b: np.where(np.isnan(a) | np.isnan(b), np.nan, function(a, b))


_OPERATIONS: dict[str, Callable[..., Any]] = {
    **_FUNCTIONS,
    **{mark: _strict(function) for mark, function in (_COMPARISONS | {"^": np.power}).items()},
    **{"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "negative": np.negative},
    **{"lesser": np.minimum, "greater": np.maximum},
    "one": lambda x: np.where(np.isnan(x), np.nan, 1.0),
    "positive": lambda x: np.where(x > 0, x, np.nan),
    "weighted": lambda last, amount, size, trades: np.where(trades == 0, last, amount / size),
}
# The functions of a bar's ticks, with the numbers of arguments that they take.
_OF_BARS: dict[str, tuple[int, ...]] = dict.fromkeys(
    ("first", "last", "min", "max", "sum", "mean", "tick_mean", "increase"), (1,)
)
_OF_BARS |= {"count": (0, 1), "vwap": (2,), "realised_variance": (1,)}


class Malformed(Exception):
    """A text is no expression. The message says why."""


def parse(text: str, defined: Mapping[str, Tree]) -> Tree:
    """`defined` has earlier expressions by their casefolded names, which this one may use."""
    tree = _expand(_Parser(text).whole(), defined, False)
    if sum(1 for _ in zip(range(MAX_NODES + 1), nodes(tree), strict=False)) > MAX_NODES:
        raise Malformed(f"it has over {MAX_NODES} parts")
    return tree


class _Parser:
    """By precedence climbing."""

    def __init__(self, text: str) -> None:
        found = [(match.lastgroup or "", match[0].strip()) for match in _TOKEN.finditer(text)]
        self._tokens = [("end", ""), *((kind, "^" if part == "**" else part) for kind, part in found[::-1])]
        if len(found) > MAX_NODES:
            raise Malformed(f"it has over {MAX_NODES} parts")

    def whole(self) -> Tree:
        tree = self._expression(0, 0)
        self._expect("", "an operator")
        return tree

    def _takes(self, mark: str) -> bool:
        return self._tokens[-1][1] == mark and bool(self._tokens.pop())

    def _expect(self, mark: str, wanted: str) -> None:
        if not self._takes(mark):
            raise _unexpected(self._tokens[-1], wanted)

    def _expression(self, above: int, depth: int) -> Tree:
        if depth > MAX_DEPTH:
            raise Malformed(f"it is nested over {MAX_DEPTH} deep")
        tree = self._operand(depth + 1)
        while (binding := _BINDING.get(self._tokens[-1][1], 0)) > above:
            mark = self._tokens.pop()[1]
            tree = (mark, tree, self._expression(binding - (mark == "^"), depth + 1))
        return tree

    def _operand(self, depth: int) -> Tree:
        kind, text = token = self._tokens.pop()
        if kind == "number" and math.isfinite(float(text)):
            return "number", float(text)
        if kind == "word" and self._takes("("):
            return self._call(text.lower().replace("realized", "realised"), depth)
        if kind in ("word", "quoted"):
            return "column", text if kind == "word" else text[1:-1]
        if text in ("-", "+"):
            tree = self._expression(_BINDING["*"], depth)
            return ("negative", tree) if text == "-" else tree
        if text != "(":
            raise _unexpected(token, "a column or a number")
        tree = self._expression(0, depth)
        self._expect(")", "')'")
        return tree

    def _call(self, name: str, depth: int) -> Tree:
        if name not in _FUNCTIONS | _OF_BARS:
            raise Malformed(f"there is no function {name!r}; choose from {', '.join(_FUNCTIONS | _OF_BARS)}")
        arguments: list[Tree] = []
        while not self._takes(")"):
            if arguments:
                self._expect(",", "')'")
            arguments.append(self._expression(0, depth))
        if name in ("min", "max") and len(arguments) == 2:
            return "lesser" if name == "min" else "greater", *arguments
        if len(arguments) not in (counts := _OF_BARS.get(name, (1,))):
            raise Malformed(f"{name} takes {' or '.join(map(str, counts))} in its brackets")
        return name, *arguments


def _unexpected(token: tuple[str, str], wanted: str) -> Malformed:
    kind, text = token
    remedy = '; put an unusual name in quotes, as in "flow (m3/h)"' * (kind == "stray")
    return Malformed(f"it {f'has {text!r}' if text else 'ends'} where {wanted} should be{remedy}")


def _expand(tree: Tree, defined: Mapping[str, Tree], in_bar: bool) -> Tree:
    """Inside a bar's function, the name of another such still means the source's column."""
    if tree[0] in _LEAVES:
        meant = defined.get(tree[1].casefold(), tree) if tree[0] == "column" else tree
        return tree if in_bar and needs_bars(meant) else meant
    if in_bar and tree[0] in _OF_BARS:
        raise Malformed(f"{tree[0]} is inside another function of a bar's ticks")
    return tree[0], *(_expand(part, defined, in_bar or tree[0] in _OF_BARS) for part in tree[1:])


def nodes(tree: Tree) -> Iterator[Tree]:
    yield tree
    for part in () if tree[0] in _LEAVES else tree[1:]:
        yield from nodes(part)


def columns_in(tree: Tree) -> tuple[str, ...]:
    return tuple(dict.fromkeys(node[1] for node in nodes(tree) if node[0] == "column"))


def needs_bars(tree: Tree) -> bool:
    return any(node[0] in _OF_BARS for node in nodes(tree))


class Formula(NamedTuple):
    """How a bar's value is made: an aggregate of each term, and then a tree of those."""

    aggregates: tuple[str, ...]
    tree: Tree


def split(tree: Tree) -> tuple[tuple[Tree, ...], Formula | None]:
    """The terms to work out for each tick and, if the tree needs bars, what to make of them there."""
    if not needs_bars(tree):
        return (tree,), None
    terms: dict[tuple[str, Tree], int] = {}

    def term(aggregate: str, of: Tree) -> Tree:
        return "term", terms.setdefault((aggregate, of), len(terms))

    def outer(node: Tree) -> Tree:
        name, *parts = node
        if not needs_bars(node):
            return term("last", node) if columns_in(node) else node
        if name == "count":
            return term("sum", ("one", *parts) if parts else ("number", 1.0))
        if name == "vwap":
            price, size = parts
            sums = ("*", price, size), ("*", ("one", price), size), ("one", ("*", price, size))
            return "weighted", term("last", price), *(term("sum", each) for each in sums)
        if name in _OF_BARS:
            logged = name == "realised_variance"
            return term(name.replace("_", "-"), ("positive", *parts) if logged else parts[0])
        return name, *map(outer, parts)

    whole = outer(tree)
    return tuple(of for _, of in terms), Formula(tuple(aggregate for aggregate, _ in terms), whole)


def evaluate(tree: Tree, given: Mapping[Any, Floats]) -> Any:
    """`given` has the columns by name, or the terms by index. What has no finite value is NaN."""
    with np.errstate(all="ignore"):
        return _finite(_evaluate(tree, given))


def _evaluate(tree: Tree, given: Mapping[Any, Floats]) -> Any:
    if (name := tree[0]) in _LEAVES:
        return tree[1] if name == "number" else given[tree[1]]
    result = _OPERATIONS[name](*(_evaluate(part, given) for part in tree[1:]))
    return _finite(result) if name in ("/", "^", "log", "exp") else result  # or 1 / (1 / 0) would be 0


def _finite(values: Any) -> Any:
    return np.where(np.isinf(values), np.nan, values)
