"""The options of `identify`. Whatever is left as None is chosen on held-back data."""

from dataclasses import dataclass, fields
from numbers import Real
from typing import Any

from ..errors import UsageError
from ..models.settings import check_choice, check_count, check_model_options

MODELS = ("rrc", "esn", "hammerstein")
# The lowest and highest value of each number, and the models that have it.
_NUMBERS = {
    "delta": (0, 1e3, ["rrc"]),
    "epsilon": (0, 1e3, ["rrc"]),
    "ridge": (1e-30, 1e3, ["esn", "hammerstein"]),
    "input_scale": (1e-6, 1e3, ["esn", "hammerstein"]),
    "input_density": (1e-3, 1, ["esn", "hammerstein"]),
    "feedback": (0, 1e3, ["esn"]),
    "leak": (1e-3, 1, ["esn"]),
    "density": (0, 1, ["esn"]),
    "spectral_radius": (0, 10, ["esn"]),
    "noise": (0, 10, ["esn"]),
}


@dataclass(frozen=True)
class Options:
    """The options of `identify`.

    Thresholds, radii and noise apply to standardised data, so they mean the same in any units.
    """

    model: str = "rrc"
    lags: int | None = None  # L
    transform: str | None = None
    degree: int | None = None  # p
    delta: float | None = None  # δ: the least singular value that is kept
    epsilon: float | None = None  # ε: the least coefficient that is kept
    rounds: int = 5  # N
    units: int | None = None
    activation: str | None = None
    ridge: float | None = None  # β, for each row
    input_scale: float | None = None  # σ of the input weights
    input_density: float | None = None
    feedback: float | None = None  # σ of the weights that feed the outputs back
    leak: float | None = None  # α
    density: float | None = None  # of the reservoir
    spectral_radius: float | None = None  # ρ
    noise: float | None = None  # η, added to each unit while training
    seed: int = 0


def read_options(given: dict[str, Any]) -> Options:
    for name in given:
        check_choice("option", name, tuple(field.name for field in fields(Options)))
    options = Options(**given)
    check_choice("model", options.model, MODELS)
    check_model_options(options)
    check_count("rounds", options.rounds, 0, 1000)
    for name, (low, high, models) in _NUMBERS.items():
        if (value := given.get(name)) is None:
            continue
        if options.model not in models:
            raise UsageError(
                f"model {options.model} has no {name}; leave it out, or use {' or '.join(models)}"
            )
        if not isinstance(value, Real) or not low <= float(value) <= high:
            raise UsageError(f"{name} must be a number from {low:g} to {high:g}, not {value!r}")
    return options
