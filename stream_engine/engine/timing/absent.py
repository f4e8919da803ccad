"""Names what `--join` and `--agg` ask for and a key lacks, or a misspelling would pass unseen."""

from collections.abc import Sequence

from ..batch import Remarks
from ..plan import Plan, spellings
from ..wording import quoted


def note_absent(plan: Plan, key: str, names: Sequence[str], remarks: Remarks) -> None:
    """`names` are the channels and inputs of the key's first bar."""
    members = [member for member, joined in plan.joins.items() if joined == key]
    if silent := [m for m in members if not any(f"{name}.".startswith(f"{m}.") for name in names)]:
        remarks.note("join", f"Join {key!r} has had no tick of {quoted(silent)} yet.")
    elif (bars := plan.rule(key).bars) and bars.aggregates:
        known = {spelling for name in names for spelling in spellings(name)}
        if unknown := [name for name in bars.aggregates if name not in known]:
            remarks.note("agg", f"--agg names {quoted(unknown)}, but key {key!r} has {quoted(names)}.")
