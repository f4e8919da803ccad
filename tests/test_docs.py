"""The docs' examples run, their links lead somewhere, and what they take from the product is current."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from support.command import PATIENCE
from typer.main import get_command

from stream_engine.cli.commands import app

ROOT = Path(__file__).parents[1]
PAGES = {
    str(page.relative_to(ROOT)): page
    for page in [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
}
GENERATE = runpy.run_path(str(ROOT / "docs/generate.py"))
FENCED = GENERATE["FENCED"]


def examples(page):
    return [code for language, code in FENCED.findall(page.read_text("utf-8")) if language == "python"]


def prose(page):
    return FENCED.sub("", page.read_text("utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("name", [name for name, page in PAGES.items() if examples(page)])
def test_a_pages_examples_run_as_one_script(name, tmp_path):
    (tmp_path / "example.py").write_text("\n".join(examples(PAGES[name])), "utf-8")
    command = [sys.executable, "-W", "error", "example.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("name", PAGES)
def test_relative_links_resolve(name):
    page = PAGES[name]
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_options_page_is_current():
    assert PAGES["docs/options.md"].read_text("utf-8") == GENERATE["options_page"](), "run make docs"


def test_every_option_that_a_page_names_exists():
    def options(command):
        yield from (name for parameter in command.params for name in parameter.opts)
        for each in getattr(command, "commands", {}).values():
            yield from options(each)

    known = {"--help", *options(get_command(app))}
    for name, page in PAGES.items():
        text = page.read_text("utf-8").replace("\\\n", "")
        for words in re.findall(r"`--[^`]*|stream-engine (?:run|backtest|explain|cluster) .*", text):
            assert set(re.findall(r"--[a-z][a-z-]*", words)) <= known, name


def test_the_tutorial_prints_what_it_shows(tmp_path):
    def wording(page):
        """Figures, and the candidates that lead, depend on the processor."""
        page = re.sub(r'mix: .*|"model":"\w+"', "", page)
        return re.sub(r"[\d.\s]+", "", page)

    page = PAGES["docs/tutorial.md"].read_text("utf-8")
    assert wording(GENERATE["followed"](page, tmp_path)) == wording(page), "run make docs"
