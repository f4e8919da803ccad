"""What a plan was made from, so that batches can be replayed under the settings that they first met."""

import dataclasses
from typing import Self

import msgspec

from ..engine.options import EngineOptions
from ..engine.plan import Plan, make_plan


class Recipe(msgspec.Struct, frozen=True):
    options: EngineOptions
    columns: tuple[str, ...] | None
    spacing: int | None

    @classmethod
    def of(cls, plan: Plan) -> Self:
        # A run's options are a subclass, whose addresses may hold secrets.
        own = {field.name: getattr(plan.options, field.name) for field in dataclasses.fields(EngineOptions)}
        return cls(
            EngineOptions(**own), None if plan.columns is None else (*sorted(plan.columns),), plan.spacing
        )

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return msgspec.msgpack.decode(data, type=cls)

    def to_bytes(self) -> bytes:
        return msgspec.msgpack.encode(self)

    def plan(self) -> Plan:
        return make_plan(self.options, self.columns, self.spacing)
