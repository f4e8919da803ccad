import tomllib
from pathlib import Path

from support.command import run


def test_it_knows_its_version():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    done = run("--version")
    assert (done.returncode, done.stdout.decode()) == (0, f"stream-engine {project['version']}\n")


def test_no_summary_of_a_command_is_cut_off():
    commands = run("--help").stdout.decode().partition("Commands:")[2]
    assert "warmup" in commands
    assert "..." not in commands
