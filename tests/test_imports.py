"""Imports run one way, and nothing heavy or optional is imported before it is used."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest
from support.command import run
from support.streams import save

ROOT = Path(__file__).parents[1]
# A part may import only from earlier lines.
LAYERS = [
    "errors",
    "numerics",
    "plot",
    "models",
    "identification estimation",
    "engine",
    "state",
    "runtime",
    "adapters",
    "interop",
    "evaluation web cluster",
    "runtime.jobs",
    "cli",
]
RANKS = {f"stream_engine.{part}": rank for rank, parts in enumerate(LAYERS) for part in parts.split()}
OPTIONAL = ["aiohttp", "prometheus_client", "confluent_kafka", "quixstreams"]


def modules():
    """Each module's name, and the names that it imports: in functions and for type checkers too."""
    for path in [*(ROOT / "stream_engine").rglob("*.py"), *(ROOT / "adapters").rglob("*.py")]:
        parts = path.relative_to(ROOT).with_suffix("").parts
        parts = ("stream_engine", *parts[parts[0] == "stream_engine" :])
        names = set()
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                names.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                base = resolve_name("." * node.level + (node.module or ""), ".".join(parts[:-1]))
                names.update(f"{base}.{alias.name}" for alias in node.names)
        yield ".".join(parts).removesuffix(".__init__"), names


def within(name, known):
    """The longest start of a dotted name that is known, or nothing."""
    while name and name not in known:
        name = name.rpartition(".")[0]
    return name


def test_imports_run_one_way():
    wrong = []
    for module, names in modules():
        if own := within(module, RANKS):  # the package itself gathers the public names from every layer
            parts = {within(name, RANKS) for name in names} - {own, ""}
            wrong += [f"{module} imports {part}" for part in parts if RANKS[part] >= RANKS[own]]
        else:
            assert module == "stream_engine", f"{module} is in no layer"
    assert wrong == []


def test_no_modules_import_each_other_in_a_circle():
    found = dict(modules())
    imports = {module: {within(name, found) for name in names} for module, names in found.items()}
    assert "stream_engine.engine.batch" in imports["stream_engine.engine.ports"]  # for type checkers only
    TopologicalSorter(imports).prepare()


def without(packages, *arguments):
    """The command, as if these packages were not installed."""
    program = f"""
import sys
sys.modules.update(dict.fromkeys({packages!r}))
from stream_engine.cli.main import main
main()
"""
    command = [sys.executable, "-c", program, *map(str, arguments)]
    return subprocess.run(command, input="1\n2\n", capture_output=True, text=True)


@pytest.mark.parametrize("command", ["", "run", "backtest", "cluster", "demo", "state", "explain", "warmup"])
def test_help_needs_no_heavy_package(command):
    done = without(["numpy", "asyncio", "rich", "duckdb", "river", *OPTIONAL], *command.split(), "--help")
    assert (done.returncode, done.stderr) == (0, "")


def test_a_run_on_messages_needs_no_package_for_tables_or_river():
    done = without(["duckdb", "pyarrow", "pandas", "river", *OPTIONAL], "run", "-")
    assert (done.returncode, len(done.stdout.splitlines())) == (0, 2), done.stderr


def test_a_run_on_messages_loads_no_part_of_scipy():
    imported = run("run", "-", stdin=b"1\n", variables={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "scipy.linalg._" not in imported
    assert "scipy.special" not in imported


def test_a_file_replay_needs_no_extra(tmp_path):
    done = without(OPTIONAL, "run", save(tmp_path, "x\n1\n2\n"))
    assert (done.returncode, len(done.stdout.splitlines())) == (0, 2), done.stderr


@pytest.mark.parametrize(
    ("arguments", "extra"),
    [
        ("run - --http 0", "web"),
        ("demo --http 0", "web"),
        ("run - --to http://127.0.0.1:1/", "web"),
        ("run ws://127.0.0.1:1/", "web"),
        ("run kafka://127.0.0.1:1/in", "kafka"),
        ("run - --to kafka://127.0.0.1:1/out", "kafka"),
        ("cluster kafka://127.0.0.1:1/in --to kafka://127.0.0.1:1/out", "cluster"),
    ],
)
def test_a_missing_extra_gets_its_install_command(arguments, extra):
    done = without(OPTIONAL, *arguments.split())
    assert done.returncode == 2
    assert done.stderr.splitlines()[-1].endswith(f"pip install 'rrc-stream-engine[{extra}]'")
    assert "Traceback" not in done.stderr
