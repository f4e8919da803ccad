"""`stream-engine state`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from ...engine.options import DEFAULT_STATE
from ...engine.wording import counted
from ...errors import UsageError
from ..arguments import option
from ..console import printable

app = typer.Typer(name="state", help="List, reset or back up the keys of a state directory.")

_State = Annotated[Path | None, option("state", "DIR", f"The directory; by default ./{DEFAULT_STATE}.")]


def _arguments(metavar: str) -> object:
    return typer.Argument(metavar=metavar, show_default=False)


@app.command("list")
def list_keys(
    directory: Annotated[Path | None, _arguments("[DIR]")] = None,
    state: _State = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON object for each key.")] = False,
) -> None:
    """Show each key's last seq, step and channels. The run may be live."""
    from ...state.store import Store
    from ...state.upkeep import View

    with Store.snapshot(directory or state or Path(DEFAULT_STATE)) as snapshot:
        rows = list(View(snapshot, learn=False).rows())
    if as_json:
        for row in rows:
            print(json.dumps(dict(zip(("key", "seq", "step", "channels", "inputs"), row, strict=True))))
        return
    lines = [("key", "seq", "step", "channels")]
    for key, seq, step, channels, inputs in rows:
        names = ", ".join(channels) + f"; inputs {', '.join(inputs)}" * bool(inputs)
        lines.append((printable(key), str(seq), "tick" if step is None else f"{step:.10g}", printable(names)))
    widths = [min(max(len(line[column]) for line in lines), 60) for column in range(3)]
    for line in lines:
        print(f"{line[0]:<{widths[0]}}  {line[1]:>{widths[1]}}  {line[2]:>{widths[2]}}  {line[3]}")


@app.command()
def reset(
    arguments: Annotated[list[str] | None, _arguments("[DIR] KEY...")] = None,
    state: _State = None,
    key: Annotated[list[str] | None, typer.Option(metavar="KEY", help="A key to forget. Repeatable.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Forget every key.")] = False,
) -> None:
    """Forget what has been learnt of some keys. The run must be stopped."""
    from ...state import upkeep
    from ...state.directory import holds_state

    keys = [*(arguments or ())]
    if keys and holds_state(Path(keys[0])):
        state = Path(keys.pop(0))
    keys += key or ()
    if bool(keys) == everything:
        raise UsageError("Name the keys to forget, or give --all; `state list` shows them.")
    count = upkeep.reset(state or Path(DEFAULT_STATE), keys or None)
    print(f"Forgot {counted(count, 'key')}.")


@app.command()
def backup(paths: Annotated[list[Path], _arguments("[DIR] COPY")], state: _State = None) -> None:
    """Copy the state to a new directory, which a run can take as its --state. The run may be live."""
    from ...state.upkeep import back_up

    *given, copy = paths
    if len(given) > 1:
        raise UsageError("Give the state's directory and one new directory for the copy.")
    back_up(given[0] if given else state or Path(DEFAULT_STATE), copy)
    print(printable(f"Backed up to {str(copy)!r}."))
