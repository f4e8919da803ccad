"""`stream-engine explain`: what has been learnt, from whichever kind of thing holds it."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from ..engine.batch import Remarks
from ..engine.core import Engine
from ..engine.keys.series import Series
from ..engine.options import ExplainOptions
from ..engine.ports import path_of, scheme_of
from ..errors import StreamEngineError, UsageError, quoted
from ..models import storage
from ..models.forecaster import Forecaster
from ..runtime.assembly import assemble
from ..runtime.pipeline import Pipeline
from ..runtime.stats import RunStats
from ..state.database import FILE
from ..state.store import Store
from ..state.upkeep import View
from .console import printable
from .process import run_until_stopped


def explain_job(addresses: Sequence[str], options: ExplainOptions) -> None:
    if not addresses or any(scheme_of(address) not in ("file", "stdio") for address in addresses):
        raise UsageError("Give a data file, a saved Forecaster, or the state directory of a live run.")
    path = path_of(addresses[0])
    if len(addresses) == 1 and (path.is_dir() or path.name == FILE):
        with Store.snapshot(path if path.is_dir() else path.parent) as snapshot:
            view = View(snapshot, options.only, learn=True)
            _show_keys(view.keys, options.only, view.series)
    elif len(addresses) == 1 and (forecaster := _saved(path)):
        _show(str(forecaster.explain(options.value + options.input or None)))
    else:
        sources, plan = assemble([(address, options) for address in addresses], options)
        engine = Engine(plan)
        run_until_stopped(Pipeline(sources, engine, [], RunStats()))
        _show_keys(sorted(engine.keys), options.only, lambda key: engine.keys.look(key, Remarks()))


def _saved(path: Path) -> Forecaster | None:
    try:
        if path.is_file():
            with path.open("rb") as file:
                return Forecaster.load(path) if file.read(4) == storage.MAGIC else None
    except OSError as error:
        raise UsageError(f"Cannot read {str(path)!r}: {error.strerror}.") from None
    except StreamEngineError as error:
        raise StreamEngineError(f"Cannot read {str(path)!r}: {error}.") from None
    return None


def _show_keys(keys: Sequence[str], only: Iterable[str], find: Callable[[str], Series | None]) -> None:
    if not keys and not only:
        raise StreamEngineError("Nothing has been learnt, so there is nothing to explain.")
    if unknown := sorted({*only} - {*keys}):
        raise UsageError(f"There is no key {quoted(unknown)}; the keys include {quoted(keys) or 'none'}.")
    for number, series in enumerate(each for each in map(find, only or keys) if each and each.channels):
        heading = f"Key {series.key!r} ({series.describe_clock()})"
        _show("\n" * bool(number) + f"{heading}, {series.model.explain()}")


def _show(text: str) -> None:
    print("\n".join(map(printable, text.split("\n"))))
