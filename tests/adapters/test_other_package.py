"""The adapter in the docs, found through the metadata of an installed package."""

import re
import tomllib
from pathlib import Path

from support.command import run

from stream_engine.engine.batch import Batch
from stream_engine.engine.ports import Port, Sink, Source

PAGE = (Path(__file__).parents[2] / "docs/adapters.md").read_text("utf-8")


def block(language):
    return re.search(f"```{language}\n(.*?)```", PAGE, re.DOTALL)[1]


def test_every_member_of_the_contract_is_documented():
    members = [*vars(Port), *(f"{kind.__name__}.{name}" for kind in (Source, Sink) for name in vars(kind))]
    members += [f"Batch.{name}" for name in Batch.__struct_fields__]
    assert [name for name in members if not re.search(r"\b_", name) and f"`{name}`" not in PAGE] == []


def test_the_documented_adapters_run_and_resume(tmp_path):
    groups = tomllib.loads(block("toml"))["project"]["entry-points"]
    (metadata := tmp_path / "site/counting-1.dist-info").mkdir(parents=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: counting\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(
        "".join(f"[{group}]\n{name} = {to}\n" for group in groups for name, to in groups[group].items())
    )
    (tmp_path / "site/counting.py").write_text(block("python"))

    def count_to(end):
        arguments = (f"count://{end}", "--to", "last://", "--state", tmp_path / "state", "--model", "naive")
        done = run("run", *arguments, variables={"PYTHONPATH": str(tmp_path / "site")})
        assert done.returncode == 0, done.stderr
        return done.stdout.decode().splitlines()[-1]

    assert count_to(100) == "counter 100 100.0"
    assert count_to(150) == "counter 150 150.0"
