PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test test-slow test-gpu lint docs install

demo: $(READY)
	$(BIN)/fedmental demo

# A thread for each worker, or they fight over two cores. Files stay whole, so Ray tests never overlap.
test: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest -m "not slow" --numprocesses 2 --dist loadfile --no-loadscope-reorder

test-slow: $(READY)
	$(BIN)/pytest -m slow

# Without a GPU, these run on a stand-in that checks where tensors are.
test-gpu: $(READY)
	$(BIN)/pytest tests/gpu

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(READY)
	$(BIN)/python docs/tools/reference.py
	$(BIN)/mkdocs build

install: $(READY)

# torch goes in first, so that a build you have already put in .venv stays.
$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt torch
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
