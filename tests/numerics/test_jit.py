"""The disk cache, tried on a small package with the real `jit` module."""

import shutil
import subprocess
import sys

import pytest

from stream_engine.numerics import jit

CALLEE = "from .jit import kernel\n\n@kernel\ndef answer():\n    return {}\n"
CALLER = """
from .callee import answer
from .jit import entry

@entry
def ask():
    return answer()
"""
PROGRAM = (
    "import logging; logging.basicConfig(level='INFO'); from toy.numerics.caller import ask; print(ask())"
)


@pytest.fixture
def package(tmp_path):
    folder = tmp_path / "toy" / "numerics"
    folder.mkdir(parents=True)
    shutil.copy(jit.__file__, folder)
    (folder / "callee.py").write_text(CALLEE.format(1))
    (folder / "caller.py").write_text(CALLER)
    return folder


def ask(package, **environment):
    done = subprocess.run(
        [sys.executable, "-B", "-c", PROGRAM],
        cwd=package.parents[1],
        env=environment,
        capture_output=True,
        text=True,
        check=True,
    )
    return int(done.stdout), "Compiling" in done.stderr


def test_only_a_first_run_compiles_and_says_so(package):
    assert ask(package) == (1, True)
    assert ask(package) == (1, False)


def test_a_callee_edited_in_another_file_is_recompiled(package):
    ask(package)
    (package / "callee.py").write_text(CALLEE.format(2))
    assert ask(package) == (2, True)


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_cache_file_cut_short_is_recompiled(package, suffix):
    ask(package)
    (damaged,) = package.glob(f"__pycache__/*.{suffix}")
    damaged.write_bytes(damaged.read_bytes()[:40])
    assert ask(package) == (1, True)
    assert ask(package) == (1, False)


def test_it_runs_with_no_folder_to_write_to(package):
    # A file where each folder would go stops root too.
    (package / "__pycache__").touch()
    assert ask(package, HOME=str(package / "callee.py")) == (1, True)
