"""Builds a river forecaster from its spelling, such as `SNARIMAX(p=8,d=1,q=0)`. Nothing is evaluated."""

import ast
from importlib import import_module
from typing import Any

from river.base import Base

from ..errors import UsageError

MAX_LENGTH = 1000
EXAMPLE = "such as 'river:SNARIMAX(p=8,d=1,q=0)' or 'river:HoltWinters(alpha=0.3)'"
_MODULES = ("time_series", "linear_model", "preprocessing", "optim", "tree", "forest", "neighbors")


def build(spelling: str) -> Any:
    """Arguments are literals, river's own estimators, and pipelines of those joined by `|`."""
    if len(spelling) > MAX_LENGTH:
        raise UsageError(f"--model is over {MAX_LENGTH:,} characters; name a forecaster, {EXAMPLE}.")
    try:
        return _value(ast.parse(spelling.strip(), mode="eval").body)
    except Exception as error:  # river's constructors raise whatever their arguments lead to
        cause = error.msg if isinstance(error, SyntaxError) else str(error).rstrip(".")
        raise UsageError(f"--model river:{spelling}: {cause}; name a forecaster, {EXAMPLE}.") from None


def _value(node: ast.expr) -> Any:
    match node:
        case ast.Name() | ast.Attribute():
            return _estimator(node)()
        case ast.Call(name, arguments, keywords):
            named = {str(keyword.arg): _value(keyword.value) for keyword in keywords}
            return _estimator(name)(*map(_value, arguments), **named)
        case ast.BinOp(first, ast.BitOr(), second):
            return _value(first) | _value(second)
    try:
        return ast.literal_eval(node)
    except ValueError:
        raise ValueError(f"{ast.unparse(node)} is not a plain value") from None


def _estimator(node: ast.expr) -> Any:
    module, _, name = ast.unparse(node).rpartition(".")
    for place in _MODULES:
        if module in ("", place):
            found = getattr(import_module(f"river.{place}"), name, None)
            if isinstance(found, type) and issubclass(found, Base):
                return found
    raise ValueError(f"{ast.unparse(node)} is not an estimator in river's {', '.join(_MODULES)}")
