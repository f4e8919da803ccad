"""What a built wheel holds. `.ci/install` installs one and runs it."""

import ast
import email
import shutil
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
FOLDERS = {"stream_engine": "stream_engine", "adapters": "stream_engine/adapters"}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    copy = tmp_path_factory.mktemp("source")
    for name in FOLDERS:
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, copy)
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=copy, check=True, capture_output=True)
    with zipfile.ZipFile(next(copy.glob("dist/*.whl"))) as archive:
        yield archive


def test_it_holds_every_source_file_under_one_name_and_nothing_else(wheel):
    expected = {
        f"{installed}/{path.relative_to(ROOT / folder)}"
        for folder, installed in FOLDERS.items()
        for path in (ROOT / folder).rglob("[!.]*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert {"stream_engine/py.typed", "stream_engine/web/page/page.html"} < expected
    assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected


def test_the_base_install_has_no_kafka_cluster_or_web_package(wheel):
    (metadata,) = (name for name in wheel.namelist() if name.endswith("/METADATA"))
    needs = map(Requirement, email.message_from_bytes(wheel.read(metadata)).get_all("Requires-Dist"))
    base = {need.name for need in needs if not need.marker}
    assert "numba" in base
    assert not base & {"aiohttp", "prometheus-client", "confluent-kafka", "quixstreams"}


def test_every_package_that_is_imported_is_declared_with_a_floor():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [
        need for extra in ("cluster", "kafka", "web") for need in project["optional-dependencies"][extra]
    ]
    needs = map(Requirement, project["dependencies"] + extras)
    declared = {need.name for need in needs if ">=" in str(need.specifier)}
    imported = set()
    for path in (path for folder in FOLDERS for path in (ROOT / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.split(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.split(".")[0])
    owners = packages_distributions()
    outside = imported - sys.stdlib_module_names - {"stream_engine"}
    assert {canonicalize_name(owners[name][0]) for name in outside} <= declared
