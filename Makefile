# Every target sets up what it needs in $(VENV).
PYTHON ?= python3
VENV ?= .venv
RELAY_VENV ?= .venv-relay
MODELS ?= $(QEXT_MODELS)
SEED ?= 0
BASE ?= HEAD

BIN := $(VENV)/bin

.PHONY: demo test test-relay test-targets test-cuda conformance replay fuzz docs bench bench-plugin bench-startup bench-micro lint clean

# make demo [MODEL=path]
demo: $(VENV)/.has-verify
	$(BIN)/python -m examples.demo $(if $(MODEL),"$(MODEL)")

# make test [ARGS="-k dense"]; the tests of real models read the folder in QEXT_MODELS.
# Many tests start Python, which under PYTHONDONTWRITEBYTECODE would parse the package anew each time.
test: $(VENV)/.has-test
	$(BIN)/python -m compileall -q relay_qext
	$(BIN)/python -m pytest -n 2 $(ARGS)

# The same tests on TVM 0.19.
test-relay: $(RELAY_VENV)/.ready
	$(RELAY_VENV)/bin/python -m compileall -q relay_qext
	$(RELAY_VENV)/bin/python -m pytest -n 2 $(ARGS)

# Every other target, in full. It needs the Debian packages in tests/backend/debian-packages.txt, and skips without them.
test-targets: $(VENV)/.has-test
	QEXT_EXHAUSTIVE=1 $(BIN)/python -m pytest -n 2 tests/backend $(ARGS)

# make test-cuda [MODELS=folder]: every case and pure-integer model on this machine's GPU, or skipped without one.
test-cuda: $(VENV)/.has-test $(VENV)/.has-cuda
	QEXT_EXHAUSTIVE=1 QEXT_MODELS="$(MODELS)" $(BIN)/python -m pytest -n 2 tests/backend/cuda $(ARGS)

# make conformance [MODELS=folder] [FAULTS=folder] [SEED=1] [ARGS="parts of names"]: every model and case, on both hosts.
conformance: $(VENV)/.has-test $(RELAY_VENV)/.ready
	$(BIN)/python -m tests.conformance --models "$(MODELS)" --faults "$(FAULTS)" --seed $(SEED) \
		--host relax=$(BIN)/python --host relay=$(RELAY_VENV)/bin/python $(ARGS)

# make replay [BASE=commit] [MODELS=folder] [ARGS="--target avx2 mobilenet"]: is the generated code still the same?
replay: $(VENV)/.has-test
	$(BIN)/python -m tests.replay --base "$(BASE)" --models "$(MODELS)" $(ARGS)

# make fuzz [SEED=1] [ARGS="--minutes 60"]: damaged models, of which each finding is saved in build/fuzz.
fuzz: $(VENV)/.has-test
	$(BIN)/python -m tests.fuzz --seed $(SEED) $(ARGS)

# Writes docs/operators.md from the converter's table.
docs: $(VENV)/.has-verify
	$(BIN)/python -m docs.operators

# make bench [MODELS=folder] [ARGS="sets or model names"]; with names, TVM_NUM_THREADS is the thread count.
bench: $(VENV)/.has-bench $(VENV)/.has-openvino $(if $(ARGS),,$(RELAY_VENV)/.ready)
	$(BIN)/python -m benchmarks --models "$(MODELS)" --relay-python $(RELAY_VENV)/bin/python $(ARGS)

# make bench-plugin [MODELS=folder] [ARGS="sets or model names"]: TVM's own builds beside qext.compile, on both hosts.
bench-plugin: $(VENV)/.has-bench $(RELAY_VENV)/.ready
	$(BIN)/python -m benchmarks.plugin --models "$(MODELS)" $(ARGS)
	$(RELAY_VENV)/bin/python -m benchmarks.plugin --models "$(MODELS)" $(ARGS)

# make bench-startup [MODELS=folder] [ARGS="model names"]: an application's start and calls, beside LiteRT's.
bench-startup: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks.startup --models "$(MODELS)" $(ARGS)

# make bench-micro [MODELS=folder] [ARGS="--core m4 --layers model names"]: instructions and memory, under QEMU.
bench-micro: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks.micro --models "$(MODELS)" $(ARGS)

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

clean:
	rm -rf $(VENV) $(RELAY_VENV) build dist *.egg-info .hypothesis .import_linter_cache .mypy_cache .pytest_cache .ruff_cache

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# One stamp for each extra of pyproject.toml.
$(VENV)/.has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[$*]"
	@touch $@

# Both TVM and this package own the script `tvmc`, so this package comes last.
$(RELAY_VENV)/.ready: pyproject.toml tests/requirements-relay.txt
	$(PYTHON) -m venv $(RELAY_VENV)
	$(RELAY_VENV)/bin/python -m pip install --quiet --disable-pip-version-check --requirement tests/requirements-relay.txt
	$(RELAY_VENV)/bin/python -m pip install --quiet --disable-pip-version-check --no-deps --editable .
	@touch $@
