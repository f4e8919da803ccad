"""The disk cache, tried on a small package with the real `compile` module."""

import os
import pickle
import shutil
import subprocess
import sys

import numba
import pytest

from stream_engine.numerics import cache
from stream_engine.numerics import compile as compiling

CALLEE = "from .compile import kernel\n\n@kernel\ndef answer():\n    return {}\n"
CALLER = """
from .callee import answer
from .compile import entry

@entry
def ask():
    return answer()
"""
PROGRAM = (
    "import logging; logging.basicConfig(level='INFO'); from toy.numerics.caller import ask; print(ask())"
)

# Root ignores permissions, unless it gives up the right to.
UNPRIVILEGED = ["/usr/bin/setpriv", "--bounding-set=-dac_override", "--inh-caps=-all"] * (os.geteuid() == 0)


@pytest.fixture
def package(tmp_path):
    folder = tmp_path / "toy" / "numerics"
    folder.mkdir(parents=True)
    shutil.copy(compiling.__file__, folder)
    shutil.copy(cache.__file__, folder)
    (folder / "callee.py").write_text(CALLEE.format(1))
    (folder / "caller.py").write_text(CALLER)
    return folder


def ask(package, **environment):
    done = subprocess.run(
        [*UNPRIVILEGED, sys.executable, "-B", "-c", PROGRAM],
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


def test_a_callee_edited_in_a_subfolder_is_recompiled(package):
    (package / "deep").mkdir()
    (package / "callee.py").write_text("from .deep.callee import answer")
    for answer in (1, 2):
        (package / "deep" / "callee.py").write_text(CALLEE.format(answer).replace("from .", "from .."))
        assert ask(package) == (answer, True)


def test_an_edit_to_a_file_that_is_not_imported_compiles_nothing(package):
    ask(package)
    (package / "other.py").write_text(CALLEE.format(2))
    assert ask(package) == (1, False)


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_cache_file_cut_short_is_recompiled(package, suffix):
    ask(package)
    (damaged,) = package.glob(f"__pycache__/caller*.{suffix}")
    damaged.write_bytes(damaged.read_bytes()[:40])
    assert ask(package) == (1, True)
    assert ask(package) == (1, False)


def test_a_cache_that_names_a_class_that_has_gone_is_recompiled(package):
    ask(package)
    (index,) = package.glob("__pycache__/caller*.nbi")
    index.write_bytes(pickle.dumps(numba.__version__) + b"cgone.module\nState\n.")
    assert ask(package) == (1, True)


def make_read_only(package):
    for path in [package, *package.rglob("*")]:
        path.chmod(0o555)


def test_a_read_only_install_runs_with_no_home_folder(package):
    make_read_only(package)
    assert ask(package, HOME=str(package / "absent")) == (1, True)


@pytest.mark.parametrize("has_home", [False, True])
def test_a_read_only_install_uses_the_kernels_compiled_ahead(package, tmp_path, has_home):
    ask(package)
    make_read_only(package)
    assert ask(package, HOME=str(tmp_path if has_home else package / "absent")) == (1, False)


@pytest.mark.parametrize("fault", ["damaged", "another CPU"])
def test_a_read_only_install_with_unusable_kernels_compiles_once_into_the_users_cache(
    package, tmp_path, fault
):
    ask(package, **({"NUMBA_CPU_NAME": "generic"} if fault == "another CPU" else {}))
    if fault == "damaged":
        next(package.glob("__pycache__/caller*.nbi")).write_bytes(b"")
    make_read_only(package)
    assert ask(package, HOME=str(tmp_path)) == (1, True)
    assert ask(package, HOME=str(tmp_path)) == (1, False)
