"""What the engine needs of a model, so that other libraries' models can stand in for ours."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

from msgspec.structs import asdict

from ..models.settings import Settings

if TYPE_CHECKING:
    from ..models.explanation import Explanation
    from ..models.forecast import Forecast
    from ..numerics.arrays import Flags, Floats


class Learner(Protocol):
    """See `Forecaster` for what each of these does."""

    rebuilt: bool

    @property
    def refits(self) -> int: ...

    def update_many(
        self,
        values: "Floats",
        inputs: "Floats | None" = None,
        times: "Floats | None" = None,
        *,
        filled: "Flags | None" = None,
    ) -> "Forecast": ...

    def learn(
        self,
        values: "Floats",
        inputs: "Floats | None" = None,
        times: "Floats | None" = None,
        *,
        filled: "Flags | None" = None,
    ) -> object: ...

    def history(self) -> "Floats": ...

    def skip(self, steps: int) -> None: ...

    def rearrange(self, channels: Sequence[int | None], inputs: Sequence[int | None] = ()) -> None: ...

    def explain(self, names: Sequence[str] | None = None) -> "Explanation": ...

    def to_bytes(self) -> bytes: ...


class Family(Protocol):
    """Makes learners of one kind."""

    def __call__(self, settings: Settings, saved: bytes | None = None) -> Learner:
        """A new learner, or one that carries on from any learner's `to_bytes`."""


def own_family(settings: Settings, saved: bytes | None = None) -> Learner:
    from ..models.forecaster import Forecaster

    return Forecaster(**asdict(settings)) if saved is None else Forecaster.from_bytes(saved, settings)
