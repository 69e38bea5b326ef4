PYTHON ?= python3
BIN := .venv/bin
export IMAGE

.PHONY: install demo test lint

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

demo: install
	@$(BIN)/python examples/demo.py $${IMAGE:+"$$IMAGE"}

# One thread for each of the two workers: more would fight for the same cores.
test: install
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist worksteal

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
