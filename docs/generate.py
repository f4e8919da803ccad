"""Writes options.md from the options' definitions, and the tutorial's output by running it: `make docs`."""

import os
import re
import subprocess
import sys
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import fields
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from typer.main import get_command

from stream_engine.cli.commands import app
from stream_engine.engine.options import KeyOptions, RoutedAlertOptions, SinkOptions, SourceOptions

DOCS = Path(__file__).parent
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
WIDTH = 110
OPENING = """<!-- Written by `make docs` from stream_engine/engine/options.py. Edit that. -->

# Options

None is needed. Each is also [a variable and a TOML key](command-line.md#giving-options).
The first four tables are for `run`. Other commands take those that apply to them, as their `--help` shows.
"""
SECTIONS = {
    "source": (SourceOptions, "[files](files.md), [messages](messages.md) and [expressions](columns.md)"),
    "key": (KeyOptions, "[time and bars](time.md), and [models](models.md#settings)"),
    "sink": (SinkOptions, "[records](records.md)"),
}


def table(rows: Iterable[tuple[str, str, str]]) -> str:
    """Each row is an option's name, its argument and its help."""
    lines = ["| option | meaning |", "| --- | --- |"]
    for name, argument, meaning in rows:
        meaning = re.sub(r"\[default: (.*)\]", r"By default `\1`.", meaning)
        cells = f"`{name} {argument or ''}".strip() + "`", meaning
        lines.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
    return "\n".join(lines) + "\n"


def described(command: Any) -> dict[str, tuple[str, str, str]]:
    options = (each for each in command.params if each.param_type_name == "option")
    return {each.name: (each.opts[0], each.metavar, each.help) for each in options}


def option_parts() -> Iterator[str]:
    commands = get_command(app).commands
    of_run, sectioned = described(commands["run"]), set()
    yield OPENING
    for noun, (form, pages) in SECTIONS.items():
        names = [field.name for field in fields(form) if field.metadata]
        sectioned.update(names)
        yield f"## Each {noun}\n\nA `[[{noun}s]]` section can have these too. See {pages}.\n"
        yield table(of_run[name] for name in names)
    yield "## The whole run\n"
    yield table(row for name, row in of_run.items() if name not in sectioned)
    yield "## Each alert\n\nThese are only for an `[[alerts]]` section, beside its [`rule`](alerts.md).\n"
    yield table(
        (
            "for" if field.name == "hold" else field.name,
            "= " + field.metadata["metavar"],
            field.metadata["help"],
        )
        for field in fields(RoutedAlertOptions)
    )
    for name in ("backtest", "explain", "cluster"):
        yield f"## New or different in `{name}`\n"
        yield table(row for row in described(commands[name]).values() if row not in of_run.values())


def options_page() -> str:
    return "\n".join(option_parts())


def wrapped(line: str) -> str:
    """JSON has few spaces, so it breaks before a field."""
    if not line.startswith("{"):
        return textwrap.fill(line, WIDTH)
    lines = [""]
    for field in re.split(r'(?<=,)(?=[{"])', line):
        if len(lines[-1] + field) > WIDTH:
            lines.append(" ")
        lines[-1] += field
    return "\n".join(lines)


def followed(page: str, folder: Path) -> str:
    """Run the page's Python and shell, and put in each `text` block what the block before it printed."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables = {name: value for name, value in os.environ.items() if not name.startswith("STREAM_ENGINE_")}
    runners, printed = {"python": [sys.executable], "sh": ["bash", "-e", "-o", "pipefail"]}, ""

    def follow(block: re.Match[str]) -> str:
        nonlocal printed
        if block[1] == "text":
            return "\n".join(["```text", *map(wrapped, printed.splitlines()), "```"])
        command = [*runners[block[1]], "-c", block[2]]
        printed = subprocess.check_output(command, cwd=folder, env=variables | {"PATH": path}, text=True)
        return block[0]

    return FENCED.sub(follow, page)


def main() -> None:
    (DOCS / "options.md").write_text(options_page(), "utf-8")
    tutorial = DOCS / "tutorial.md"
    with TemporaryDirectory() as folder:
        tutorial.write_text(followed(tutorial.read_text("utf-8"), Path(folder)), "utf-8")


if __name__ == "__main__":
    main()
