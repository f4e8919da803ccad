PYTHON ?= python3

.PHONY: demo test lint

demo: .venv/demo/installed
	.venv/demo/bin/stream-engine demo

test: .venv/dev/installed
	.venv/dev/bin/pytest $(PYTEST_ARGS)

lint: .venv/dev/installed
	.venv/dev/bin/ruff check .
	.venv/dev/bin/ruff format --check .
	.venv/dev/bin/mypy

.venv/dev/installed: EXTRAS = [test,lint]
.venv/%/installed: pyproject.toml
	$(PYTHON) -m venv .venv/$*
	.venv/$*/bin/pip install --quiet --disable-pip-version-check --editable ".$(EXTRAS)"
	touch $@
