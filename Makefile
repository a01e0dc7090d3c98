PYTHON := PYTHONPATH=agent:tests .venv/bin/python
PYTEST := .venv/bin/pytest -rfEs --timeout=1200 --dist worksteal
WORKERS ?= 2
FUZZ_SECONDS ?= 600
BENCHMARKS := replay peers scaling first_run inspect_speed limits installed volume_speed storage_speed

.PHONY: demo test unit check soak fuzz bench docs test-pythons tools

demo: tools
	$(PYTHON) tools/demo.py

test: tools
	$(PYTEST) -n $(WORKERS) --durations=15

unit: tools
	$(PYTEST) -n $(WORKERS) tests/unit

check: tools
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

soak: tools
	NODEPREP_SOAK=1 $(PYTEST) --timeout=0 -n $(WORKERS)

fuzz: tools
	.venv/bin/pip install -q atheris
	$(PYTHON) tests/fuzz/run.py $(FUZZ_SECONDS)

# Every benchmark runs, and any missed aim fails the target.
bench: tools
	@status=0; for name in $(BENCHMARKS); do \
	  echo "== $$name"; $(PYTHON) benchmarks/$$name.py || status=1; \
	done; exit $$status

docs: tools
	$(PYTHON) tools/reference.py

test-pythons: tools
	$(PYTHON) tools/test_pythons.py

tools:
	@tools/setup

include packaging/rules.mk
