PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/pytest -n 4 --dist loadfile --no-loadscope-reorder
export AWS_EC2_METADATA_DISABLED := true
# The tests start hundreds of processes, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: check test docs faults e2e engines demo bench soak lint pins

check: lint
	$(BIN)/pytest -n auto --dist worksteal -m "not servers" --examples 15

test: lint
	$(PYTEST) --ignore tests/faults

docs: $(VENV)/installed
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

# Kills, freezes and outages. They wait out real leases and time-outs, so they are kept apart.
faults: $(VENV)/installed
	$(PYTEST) tests/faults

# setpriv ends the run if make itself is killed.
e2e: $(VENV)/installed
	@exec setpriv --pdeathsig=KILL $(BIN)/python -m tests.e2e $(ARGS)

engines: $(VENV)/installed
	@ARGO_CONTROLLER="$(ARGO_CONTROLLER)" FLYTE_BINARY="$(FLYTE_BINARY)" $(BIN)/python -m tests.engines $(ENGINES) $(ARGS)

demo: $(VENV)/installed
	@$(BIN)/python examples/demo.py

bench: $(VENV)/installed
	TRACE="$(TRACE)" $(BIN)/python -m benchmarks $(PARTS)

soak: $(VENV)/installed
	SOAK_PODS=$${SOAK_PODS:-20000} SOAK_FAULTS=$${SOAK_FAULTS:-100} $(BIN)/pytest -q -s tests/faults/test_soak.py

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

# Pins what pyproject.toml newly asks for. Delete a line of constraints.txt first to upgrade that package.
pins: $(VENV)/installed
	$(BIN)/pip freeze --exclude-editable > constraints.txt
