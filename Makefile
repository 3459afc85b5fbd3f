CONDA ?= $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool) 2>/dev/null)))
ENV := $(CURDIR)/.conda
BIN := "$(ENV)/bin"

.PHONY: env demo test test-slow calibrate lint bench lowest api

env: .conda/.built

.conda/.built: environment.yml pyproject.toml
	@test -n "$(CONDA)" || { echo "Install conda, mamba or micromamba first." >&2; exit 1; }
	rm -rf .conda
	"$(CONDA)" env create --yes --prefix "$(ENV)" --file environment.yml
	touch $@

demo: env
	$(BIN)/bihrl demo --overwrite

test: env
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m "not slow"

test-slow: env
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m slow

calibrate: env
	$(BIN)/pytest tests/calibration --numprocesses 2 --dist worksteal -rP

# mypy does not follow setuptools' package-dir mapping, so it gets the installed layout as symlinks.
lint: env
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf .mypy_cache/layout && mkdir -p .mypy_cache/layout/bihrl
	cd .mypy_cache/layout/bihrl && ln -s ../../../bihrl/*.py ../../../bihrl/_cli ../../../bihrl/_study ../../../model ../../../inference ../../../analysis .
	cd .mypy_cache/layout && $(BIN)/mypy --config-file ../../pyproject.toml --cache-dir .. -p bihrl

# The peers get an environment of their own, on top of the project's.
.conda/peers/.built: benchmarks/peers.txt .conda/.built
	$(BIN)/python -m venv --system-site-packages .conda/peers
	.conda/peers/bin/pip install --quiet --requirement $<
	touch $@

bench: .conda/peers/.built
	.conda/peers/bin/python benchmarks/run.py $(ONLY)

# Each ">=" of pyproject.toml becomes "==".
lowest: env
	$(BIN)/python -m venv --clear .conda/lowest
	sed -n 's/.*"\([a-z][a-z0-9-]*\)>=\([0-9.]*\).*/\1==\2/p' pyproject.toml > .conda/lowest/floors.txt
	.conda/lowest/bin/pip install --quiet --constraint .conda/lowest/floors.txt '.[dask,excel,gymnasium,parquet]'
	cd .conda/lowest && bin/bihrl demo

api: env
	$(BIN)/python docs/make_api.py
