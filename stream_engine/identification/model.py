"""`identify`, and the model that it returns."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..errors import UsageError
from ..models.candidates.rrc.equations import write_equations
from ..models.settings import MAX_CHANNELS, MAX_LOOKAHEAD, check_count
from ..models.values import default_names, name_columns
from ..numerics.arrays import Floats
from .options import Options, read_options
from .polynomial_fit import PolynomialFit, compression_matrix, coupling_matrix, polynomial_families
from .record import Record, as_table, column_names, hold, new_record, unbroken
from .selection import choose
from .unit_fit import UnitFit, unit_families

_INFERENCE_ROOM = 100.0


def identify(
    x: ArrayLike,
    y: ArrayLike | None = None,
    *,
    inputs: ArrayLike | None = None,
    names: Sequence[str] | None = None,
    **options: Any,
) -> "Model":
    """Fit x[t+1] from x[..t] and inputs[..t+1] or, if `y` is given, y[t] from x[..t].

    Arrays are (ticks,) or (ticks, channels), with NaN where missing. `names` lists the columns of x, then
    those of y or the inputs; a data frame's are used by default. See `Options` for the rest.

    >>> x = [0.3]
    >>> for _ in range(200):
    ...     x.append(3.9 * x[-1] * (1 - x[-1]))
    >>> print(identify(x).equations())
    x[t+1] = 3.9·x[t] - 3.9·x[t]^2
    """
    chosen, recursive = read_options(options), y is None
    if y is not None and inputs is not None:
        raise UsageError("give either y or inputs; to infer y from more signals, add them to x")
    other, label = (inputs, "inputs") if recursive else (y, "y")
    logs = chosen.transform is not None, chosen.transform == "log-all"
    first = as_table("x", x, logs[not recursive])
    second = first[:, :0] if other is None else as_table(label, other, logs[recursive])
    if len(first) != len(second):
        raise UsageError(f"x has {len(first):,} ticks but {label} has {len(second):,}; give one row for each")
    check_count("the number of ticks (rows) in x", len(first), 8, 10**9)
    check_count("the number of columns in x", first.shape[1], 1, MAX_CHANNELS)
    check_count(f"the number of columns in {label}", second.shape[1], not recursive, MAX_CHANNELS)
    found = column_names(x) or default_names("x", first.shape[1])
    found += column_names(other) or default_names("u" if recursive else "y", second.shape[1])
    names = name_columns(found if names is None else names, first.shape[1], second.shape[1])
    if not recursive:
        first, second, names = second, first, names[first.shape[1] :] + names[: first.shape[1]]
    return Model(
        new_record(first, second, recursive), chosen, names, flat=np.ndim(x if y is None else y) == 1
    )


class Model:
    """A fitted model. Its results have one axis if the data that it was fitted to had one."""

    def __init__(self, record: Record, options: Options, names: list[str], flat: bool) -> None:
        families = polynomial_families if options.model == "rrc" else unit_families
        self._fit, error = choose(families(record, options), record)
        self._record, self._flat = record, flat
        self._logs = options.transform is not None, options.transform == "log-all"
        self._names = [
            f"ln({name})" if self._logs[c >= record.outputs] else name for c, name in enumerate(names)
        ]
        self.settings: dict[str, Any] = {"model": options.model, **self._fit.settings}
        self.error = error  # on held-back data, in standard deviations
        self.memory: int = self._fit.memory  # ticks that it must see before its first output

    def simulate(self, steps: int, inputs: ArrayLike | None = None, start: ArrayLike | None = None) -> Floats:
        """Run freely from the end of x, or of `start`. A driven model needs the inputs of those steps.

        `start` is at least `memory` earlier ticks of x, with the inputs as further columns if driven.
        """
        record, memory = self._record, self.memory
        if not record.recursive:
            raise UsageError("this model infers y from x, so it cannot run by itself; use predict")
        check_count("steps", steps, 0, 100 * MAX_LOOKAHEAD)
        path = np.zeros((memory + steps, record.table.shape[1]))
        path[:memory] = record.filled[-memory:] if start is None else self._read_start(start)
        driving = self._read("inputs", np.empty((steps, 0)) if inputs is None else inputs, driving=True)
        if len(driving) != steps:
            raise UsageError(f"inputs has {len(driving):,} rows; give one for each of the {steps:,} steps")
        path[memory - 1 : -1, record.outputs :] = hold(
            np.vstack([path[memory - 1, record.outputs :], driving])
        )[1:]
        self._fit.run(path, memory, self._bounds(driving))
        return self._write(path[memory:, : record.outputs])

    def predict(self, x: ArrayLike) -> Floats:
        """y for each row of x. It is NaN until the embedding has filled, and while that holds a gap."""
        return self.follow()(x)

    def follow(self) -> Callable[[ArrayLike], Floats]:
        """`predict` for a stream: a function that takes the rows of x in batches of any size."""
        if self._record.recursive:
            raise UsageError("this model runs by itself; use simulate, or fit identify(x, y) to infer y")
        # Bounds that followed the inputs would let later rows change earlier ones, so these are wide instead.
        fit, bounds, state = self._fit, self._record.bounds(_INFERENCE_ROOM), self._fit.new_state()
        recent = np.full((fit.lags, self._record.variables), np.nan)
        held, seen = np.zeros(self._record.variables), 0

        def predict(x: ArrayLike) -> Floats:
            nonlocal recent, held, seen
            variables = self._read("x", x, driving=True)
            filled, joined = hold(np.vstack([held, variables])), np.vstack([recent, variables])
            outputs = fit.infer(state, filled[1:], bounds)
            outputs[~unbroken(joined, fit.lags)[fit.lags :]] = outputs[: max(fit.memory - 1 - seen, 0)] = (
                np.nan
            )
            recent, held, seen = joined[-fit.lags :].copy(), filled[-1].copy(), seen + len(variables)
            return self._write(outputs)

        return predict

    def equations(self) -> str:
        """The sparse model in the columns' names and units, one line for each output."""
        record = self._record
        leading = record.variables - record.outputs if record.recursive else 0
        return write_equations(self._rrc.model, self._names, range(record.outputs), record.first, leading)

    @cached_property
    def coupling(self) -> Floats:
        """Ŵ, so that the outputs are Ŵ R ð_p(x_L). For the other models, the standardised readout."""
        if isinstance(self._fit, UnitFit):
            return self._fit.coupling.copy()
        return coupling_matrix(self._rrc, self._record.first)

    @cached_property
    def compression(self) -> Floats:
        """R, which merges the repeated monomials of the Kronecker powers."""
        return compression_matrix(self._record.variables * self._rrc.lags, self._rrc.structure.degree)

    def __repr__(self) -> str:
        return "Model(" + ", ".join(f"{name}={value!r}" for name, value in self.settings.items()) + ")"

    @property
    def _rrc(self) -> PolynomialFit:
        if not isinstance(self._fit, PolynomialFit):
            raise UsageError(f'a {self.settings["model"]} model is not a polynomial; use model="rrc"')
        return self._fit

    def _read(self, name: str, given: ArrayLike, driving: bool) -> Floats:
        """The outputs' columns, or the ones that drive them, standardised."""
        record = self._record
        columns = slice(record.outputs, None) if driving else slice(record.outputs)
        table, centres = as_table(name, given, self._logs[driving]), record.centres[columns]
        if table.shape[1] != len(centres):
            raise UsageError(
                f"{name} must have {len(centres)} column(s), as when fitted, not {table.shape[1]}"
            )
        return (table - centres) / record.spreads[columns]

    def _read_start(self, start: ArrayLike) -> Floats:
        table, outputs = as_table("start", start, log=False), self._record.outputs
        if len(table) < self.memory or table.shape[1] != self._record.table.shape[1]:
            raise UsageError(
                f"start must have at least {self.memory} rows and {self._record.table.shape[1]} column(s), "
                f"not the shape {table.shape}"
            )
        inputs = hold(self._read("start", table[:, outputs:], driving=True))
        early = np.vstack([inputs[1:], inputs[-1:]])
        return np.hstack([hold(self._read("start", table[:, :outputs], driving=False)), early])[
            -self.memory :
        ]

    def _bounds(self, driving: Floats) -> tuple[Floats, Floats]:
        """Inputs beyond those of the record may push the outputs as much further."""
        seen = np.abs(self._record.filled[:, self._record.outputs :]).max(axis=0, initial=1.0)
        return self._record.bounds(np.nan_to_num(np.abs(driving) / seen).max(initial=1.0))

    def _write(self, outputs: Floats) -> Floats:
        record = self._record
        values = outputs * record.spreads[: record.outputs] + record.centres[: record.outputs]
        values = np.exp(values.clip(max=700)) if self._logs[0] else values
        return values[:, 0] if self._flat else values
