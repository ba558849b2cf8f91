PYTHON ?= python3
CONSTRAINTS ?= constraints.txt
BIN := .venv/bin
EXTRAS := text,ranking,excel,plot,dask,dev
OLDEST := .venv/oldest
OLDEST_TOOLS := hypothesis jax pandas pyarrow pytest pytest-xdist scikit-learn xlsxwriter
OLDEST_TESTS := tests/training/test_fit.py tests/test_released_behaviour.py \
	tests/test_stored_formats.py tests/readers/test_delimited.py tests/readers/test_formats.py \
	tests/readers/test_in_memory.py tests/compat tests/kinds/text/test_keras_hub.py \
	tests/training/test_shards.py::test_plain_fit_over_processes_says_to_use_ours_if_batches_differ_in_size

.PHONY: install train test test-slow test-quality test-oldest lint docs test-package bench

install: .venv/installed-$(CONSTRAINTS)

.venv/installed-$(CONSTRAINTS): pyproject.toml $(CONSTRAINTS)
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint $(CONSTRAINTS) --editable ".[$(EXTRAS)]"
	rm -f .venv/installed-*
	touch $@

train: install
	$(BIN)/python train.py --config=configs/timeseries.py --workdir=runs/demo

test: install
	$(BIN)/pytest -q -n 2 --dist loadfile -m "not slow"

# Real processes, real data, the manual's samples and the notebooks.
test-slow: install
	$(BIN)/pytest -q -n 2 -m "slow and not quality"

# Trains the shipped configs on real data for their published figures. CI leaves it out.
test-quality: install
	$(BIN)/pytest -q -m quality

$(OLDEST)/installed: pyproject.toml constraints-oldest.txt
	$(PYTHON) -m venv --clear $(OLDEST)
	$(OLDEST)/bin/python -m pip install --quiet --constraint constraints-oldest.txt \
		--editable ".[text,ranking,excel,plot,hub]" $(OLDEST_TOOLS)
	touch $@

# Resume, what users have stored, and some readers, on the oldest versions and beside keras-hub.
test-oldest: $(OLDEST)/installed
	$(OLDEST)/bin/pytest -q -n 2 --dist loadfile -m "not slow" $(OLDEST_TESTS)
	$(OLDEST)/bin/pytest -q tests/training/test_processes.py -k "two_replicas and jax_devices"
	$(OLDEST)/bin/pytest -q tests/test_manual.py -k "samples and fine-tune.md"

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# The manual as a searchable site, in site/. A broken link or docstring fails it.
docs: install
	$(BIN)/mkdocs build --strict

# Trains, evaluates and exports in a clean environment: from the wheel, and then from the git URL.
test-package: install
	PYTHON=$(PYTHON) bash .ci/check-package

bench: install
	$(BIN)/python -m benchmarks --chart docs/speed.png
