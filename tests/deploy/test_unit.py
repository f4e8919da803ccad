"""The systemd unit, by systemd's own checks. No test starts it."""

import shutil
import subprocess
from pathlib import Path

import pytest

UNIT = Path(__file__).parents[2] / "deploy" / "stream-engine.service"


def analyse(*arguments):
    if not shutil.which("systemd-analyze"):
        pytest.skip("systemd-analyze is not on the PATH")
    return subprocess.run(["systemd-analyze", *arguments, UNIT], capture_output=True, text=True)


def test_it_passes_verification_with_no_warning():
    done = analyse("verify")
    assert done.returncode == 0, done.stderr
    assert UNIT.name not in done.stdout + done.stderr


def test_its_exposure_is_below_two_of_ten():
    done = analyse("security", "--offline=true", "--threshold=20")
    assert done.returncode == 0, done.stdout
