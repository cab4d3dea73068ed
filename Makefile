# Each target creates the environment it needs; only Python 3.11 or later must be installed.
PYTHON ?= python3
VENV ?= .venv

BIN := $(VENV)/bin
READY := $(VENV)/.installed
LOWEST := $(VENV)-lowest
# The tests run in two processes, so BLAS gets one thread in each.
ONE_THREAD := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 MKL_NUM_THREADS=1

.PHONY: demo test notebooks install-check lowest

# Analyse the NHEFS data.
demo: $(READY)
	"$(BIN)/bayes-sens" demo

# Style, types, the order of imports and the tests.
test: $(READY)-dev
	"$(BIN)/ruff" check
	"$(BIN)/ruff" format --check
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"
	$(ONE_THREAD) "$(BIN)/pytest" -n 2

# Run every notebook, leaving the files as they are. PATH makes the kernel this environment's Python.
notebooks: $(READY)-dev
	. "$(BIN)/activate" && $(ONE_THREAD) jupyter execute --kernel_name=python3 notebooks/*.ipynb

# Install a wheel, and the last commit from its git URL, as a user would; each must write the demo's report.
install-check: $(BIN)/pip
	set -e; scratch=$$(mktemp -d); trap 'rm -rf "$$scratch"' EXIT; \
	"$(BIN)/pip" wheel --quiet --no-deps --wheel-dir "$$scratch" .; \
	url=$$("$(BIN)/python" -c 'import pathlib; print(pathlib.Path.cwd().as_uri())'); \
	for source in "$$scratch"/*.whl "git+$$url"; do \
		echo "Installing $$source"; \
		"$(BIN)/python" -m venv --clear "$$scratch/user"; \
		(cd "$$scratch/user"; bin/pip install --quiet "$$source"; \
			bin/bayes-sens demo --report report.html; test -s report.html); \
	done

# Run the tests on the oldest version that pyproject.toml allows of each direct dependency.
lowest: $(BIN)/pip
	"$(BIN)/pip" install --quiet uv
	"$(BIN)/python" -m venv --clear "$(LOWEST)"
	"$(BIN)/uv" pip compile --quiet --python "$(LOWEST)/bin/python" --resolution lowest-direct --no-deps \
		--extra dask --output-file "$(LOWEST)/bounds.txt" pyproject.toml
	"$(BIN)/uv" pip install --python "$(LOWEST)/bin/python" --constraint "$(LOWEST)/bounds.txt" --editable ".[dev]"
	$(ONE_THREAD) "$(LOWEST)/bin/pytest" -n 2

$(BIN)/pip:
	@"$(PYTHON)" -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=...")'
	"$(PYTHON)" -m venv "$(VENV)"

$(READY): pyproject.toml | $(BIN)/pip
	"$(BIN)/pip" install --editable .
	touch "$@"

$(READY)-dev: pyproject.toml | $(BIN)/pip
	"$(BIN)/pip" install --editable ".[dev]"
	touch "$@" "$(READY)"
