PYTHON ?= python3
BIN := .venv/bin
# A command to run Ray, MLflow and DeepSpeed under, such as one that cuts off the network.
RUN ?=
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: demo check test test-all lint bench docs install models llama

demo: models
	$(RUN) $(BIN)/python sweeps/bias_amplification.py
	$(RUN) $(BIN)/python sweeps/repair.py; case $$? in 0|1|3) ;; *) exit 1;; esac  # Those three are its decision.

check: ONLY := -m 'not ray and not lengthy and not slow'
check: lint
test: ONLY := -m 'not slow'
check test test-all: models llama
	$(RUN) $(BIN)/python -m pytest -n 2 --dist loadgroup --no-loadscope-reorder $(ONLY)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

bench: models llama
	$(BIN)/pip install --quiet -c constraints.txt -e '.[bench]'
	for name in against_servers against_lm_eval time_to_answer overhead scaling training_step; do $(RUN) $(BIN)/python -m benchmarks.$$name || exit; done

# The generated parts of docs/reference.md.
docs: install
	$(BIN)/python -m docs.generate

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "ReBE needs Python 3.11 or later: set PYTHON=")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@

# llama.cpp's server, for the tests of served models. Without micromamba they are skipped, unless it is on the PATH.
llama:
	test -x .llama/bin/llama-server || ! command -v micromamba || micromamba create -qy -p $(CURDIR)/.llama -c conda-forge 'llama.cpp=9222=cpu*'

# The two models of the quick preset and the one that finds names, 620 MB in all. Those already in the cache are not fetched again.
models: install
	$(BIN)/python tests/fetch_models.py
