"""`--future` from a file of its own, such as a weather forecast beside a meter's file.

Its rows become those of a key that has nothing to forecast, which lends them to the others as a topic would.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

from msgspec.structs import replace

from stream_engine.engine.batch import Batch
from stream_engine.engine.ports import Reading
from stream_engine.errors import UsageError, quoted

from .. import names
from ..tables.layout import NoRows
from .paths import without_suffixes
from .readers import read_file

Files = tuple[list[Path], Reading]


def set_apart(groups: Sequence[Files]) -> tuple[list[Files], list[tuple[Path, Reading]]]:
    """The files to forecast, and the lenders. The latter are read with their inputs as values.

    A file lends if it has a `--future` column, and either lacks what is to be forecast or, if that is not
    named, stands beside a file that wants the column and lacks it.
    """
    files = [(path, reading) for paths, reading in groups for path in paths]
    if len(groups) == 1 and all(_fits(path, reading) for path, reading in files):
        return list(groups), []
    future = groups[0][1].future
    offers = {path: found for path, reading in files if (found := _as_lender(path, reading))}
    lacks = {path: set(future).difference(offers[path].values if path in offers else ()) for path, _ in files}
    wanted = any(path not in offers and reading != _without(reading, future) for path, reading in files)
    lenders = {
        path: offers[path]
        for path, reading in files
        if path in offers
        and ((wanted and not reading.values) or not _fits(path, _without(reading, lacks[path])))
    }
    lacking = {name for path, _ in files if path not in lenders for name in lacks[path]}
    borrowed = lacking.intersection(name for reading in lenders.values() for name in reading.values)
    rest = [
        ([path for path in paths if path not in lenders], _without(reading, borrowed))
        for paths, reading in groups
    ]
    rest = [(paths, reading) for paths, reading in rest if paths]
    return (rest, list(lenders.items())) if rest else (list(groups), [])


def lent(batches: Iterable[Batch], path: Path, columns: Sequence[str]) -> Iterator[Batch]:
    """Of a file that was read with no default key. Rome's rows in weather.csv get the key rome/weather."""
    name = without_suffixes(Path(path.name))
    note = Batch()
    note.remarks.note(
        f"future {name}", f"{path.name!r} gives the other files {quoted(columns)}, and is not forecast."
    )
    yield note
    for batch in batches:
        batch.remarks.notes.clear()
        batch.ticks = [
            replace(t, key=f"{t.key}/{name}".removeprefix("/"), channels=(), inputs=t.channels)
            for t in batch.ticks
        ]
        yield batch


def _without(reading: Reading, inputs: Iterable[str]) -> Reading:
    return replace(reading, inputs=tuple(n for n in reading.inputs if not names.find(n, list(inputs))))


def _as_lender(path: Path, reading: Reading) -> Reading | None:
    """The options that name columns may be meant for the other files."""
    own = replace(reading, inputs=(), operands=(), columns=None, ignored=(), needs_times=True, beside=())
    for each in (own, replace(own, keys=()), replace(own, keys=(), time=None, time_format=None)):
        if found := tuple(
            name for name in reading.future if _fits(path, replace(each, values=(name,)), empty=False)
        ):
            return replace(each, values=found)
    return None


def _fits(path: Path, reading: Reading, *, empty: bool = True) -> bool:
    """Whether the file can be read so. `empty` is the answer for one with no rows."""
    try:
        with closing(read_file(path, "", reading)) as batches:
            next(batches)
    except UsageError as error:
        return empty and isinstance(error, NoRows)
    return True
