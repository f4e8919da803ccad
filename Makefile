PYTHON ?= python3

.PHONY: prior demo test kernels lint wheel lowest homeassistant arm64 docs

demo: .venv/demo/installed
	.venv/demo/bin/stream-engine demo

test: kernels
	.venv/dev/bin/pytest --numprocesses auto --maxprocesses 4 --dist loadfile $(PYTEST_ARGS)

# Once, ahead of the tests, so that their processes do not each compile the same kernels.
kernels: .venv/dev/installed
	.venv/dev/bin/stream-engine warmup

lint: .venv/dev/installed
	.venv/dev/bin/ruff check .
	.venv/dev/bin/ruff format --check .
	.venv/dev/bin/mypy

# Remakes what the manual takes from the product.
docs: kernels
	.venv/dev/bin/python docs/generate.py
	.venv/dev/bin/python docs/figures/diagrams.py

wheel:
	PYTHON=$(PYTHON) .ci/install

lowest:
	PYTHON=$(PYTHON) .ci/install lowest

# Gives the messages of real runs to Home Assistant's own code, which needs a newer Python than Debian's.
homeassistant: kernels .venv/homeassistant/installed
	HOMEASSISTANT_PYTHON=$(CURDIR)/.venv/homeassistant/bin/python .venv/dev/bin/pytest tests/homeassistant/check.py

.venv/homeassistant/installed:
	micromamba create --quiet --yes --prefix $(CURDIR)/$(@D) --channel conda-forge python=3.14 pip
	$(@D)/bin/pip install --quiet --disable-pip-version-check homeassistant==2026.12.4 paho-mqtt==2.1.0
	touch $@

# Runs the kernels' and models' tests and the demo under qemu, and carries on there from what x86 saved.
arm64: .venv/dev/installed
	.ci/arm64

# Trains the prior anew, from the seeded generator alone.
prior: .venv/training/installed
	mkdir -p build
	.venv/training/bin/python training/capture.py 40000 build/rows.npz
	.venv/training/bin/python training/train.py build/rows.npz stream_engine/models/scoring/prior.npz

.venv/demo/installed: EXTRAS = [web]
.venv/training/installed: EXTRAS = [training]
.venv/dev/installed: EXTRAS = [test,lint]
.venv/%/installed: pyproject.toml
	$(PYTHON) -m venv .venv/$*
	.venv/$*/bin/pip install --quiet --disable-pip-version-check --editable ".$(EXTRAS)"
	touch $@
