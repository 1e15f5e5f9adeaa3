# Needs only Python 3.11 or later. If uv is not on the PATH, it is installed into .tools.
PYTHON ?= python3
UV := $(shell command -v uv 2>/dev/null || echo $(CURDIR)/.tools/uv/bin/uv)
RUN := $(UV) run --frozen
export UV
# Tests start many processes, which would each compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint test-aws test-aws-update bench timings simulate record-release

demo: | $(UV)
	@$(RUN) --quiet --no-dev python -m examples.demo

test: | $(UV)
	$(RUN) pytest -q -n auto

lint: | $(UV)
	$(UV) lock --check
	$(RUN) ruff check
	$(RUN) ruff format --check
	$(RUN) mypy
	$(RUN) lint-imports

test-aws: | $(UV)
	$(UV) sync --frozen --inexact
	infra/test-aws.sh

# It builds release 0.1.0 from git's history, and deploys twice.
test-aws-update: | $(UV)
	$(UV) sync --frozen --inexact
	TEST_UPDATE=1 infra/test-aws.sh -k update_in_place

bench: | $(UV)
	$(RUN) --group bench python -m tests.benchmarks
	$(RUN) --group bench python -m tests.benchmarks.tasks

timings: | $(UV)
	$(RUN) python -m tests.benchmarks.timings

simulate: | $(UV)
	$(RUN) python -m tests.simulation

# Rewrites the data in tests/upgrade with the code of release 0.1.0. It needs git's history.
record-release: | $(UV)
	git -C layers/core archive 8983488 toolcrib | xz -9 > tests/upgrade/toolcrib-0.1.0.tar.xz
	release=$$(mktemp -d) && trap 'rm -r "$$release"' EXIT && \
	  tar -xf tests/upgrade/toolcrib-0.1.0.tar.xz -C "$$release" && \
	  PYTHONPATH="$$release" $(RUN) python -m tests.upgrade.record

$(CURDIR)/.tools/uv/bin/uv:
	$(PYTHON) -m pip install --quiet --target .tools/uv uv==0.14.0 2>/dev/null || \
	  { $(PYTHON) -m venv .tools/uv && .tools/uv/bin/pip install --quiet uv==0.14.0; }
