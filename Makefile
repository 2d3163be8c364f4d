PYTHON ?= $(shell scripts/find-python)
BIN := .venv/bin

.PHONY: demo test lint peers installs

demo: .venv/.core
	$(BIN)/kernelbandits demo

test: .venv/.test
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The libraries that the benchmarks compare with.
peers: .venv/.test
	$(BIN)/pip install -q --group peers

# The demo from a wheel and from git, with and without extras, in read-only installs.
installs:
	PYTHON="$(PYTHON)" scripts/check-installs

.venv/.python: .python-version
	"$(PYTHON)" -m venv --clear .venv
	touch $@

.venv/.core: .venv/.python pyproject.toml
	$(BIN)/pip install -q -e .
	touch $@

.venv/.test: .venv/.core
	$(BIN)/pip install -q -e ".[plot,serve,optuna,dask]" --group test
	touch $@
