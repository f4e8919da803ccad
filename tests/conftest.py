import pytest
from support.browser import page  # noqa: F401 - a fixture
from support.kafka import kafka, mock_kafka  # noqa: F401 - fixtures


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test that would be skipped")


@pytest.fixture(autouse=True)
def own_directory(tmp_path_factory, monkeypatch):
    """A live run keeps its state in the working directory."""
    monkeypatch.chdir(tmp_path_factory.mktemp("cwd"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome = "failed"
    return report
