# make ablation|comparison|ssd|paper|tune [DATA=path] [CLASSES=names] [BUDGET=quick|standard|full|paper] [SEEDS=n] [WORKERS=n] [ARGS=...]
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/installed
SWEEPS := ablation comparison ssd tune
OPTIONS = $(if $(DATA),--data "$(DATA)") $(if $(BUDGET),--budget "$(BUDGET)") $(if $(SEEDS),--seeds "$(SEEDS)") \
	$(if $(CLASSES),--classes "$(CLASSES)") $(if $(WORKERS),--workers "$(WORKERS)") \
	$(if $(MODEL),--model "$(MODEL)") $(ARGS)

.PHONY: $(SWEEPS) paper report ui install lint test test-slow gpu-check tables benchmark
.NOTPARALLEL:

$(SWEEPS): $(READY)
	@$(BIN)/woodlight sweep $@ $(OPTIONS)

paper: ablation comparison ssd report

report ui: $(READY)
	@$(BIN)/woodlight $@

install: $(READY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev,onnx,openvino,postgres]'
	@touch $@

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python benchmarks/tables.py --check

test: $(READY)
	$(BIN)/pytest --numprocesses 2 --dist loadscope

test-slow: $(READY)
	$(BIN)/pytest -m slow

gpu-check: $(READY)
	@$(BIN)/python benchmarks/gpu_check.py $(ARGS)

tables: $(READY)
	$(BIN)/python benchmarks/tables.py $(if $(DATA),"$(DATA)")

# Ultralytics is AGPL, so it gets an environment of its own.
.venv-peer/installed: benchmarks/peer.txt
	$(PYTHON) -m venv .venv-peer
	.venv-peer/bin/pip install --constraint constraints.txt --requirement $<
	@touch $@

benchmark: $(READY) .venv-peer/installed
	$(BIN)/python benchmarks/training.py "$(DATA)" --peer .venv-peer/bin/python
	$(if $(PEER_WEIGHTS),$(BIN)/python benchmarks/frames.py "$(DATA)" --peer .venv-peer/bin/python --peer-weights "$(PEER_WEIGHTS)")
	$(if $(BOARD),$(BIN)/python benchmarks/board.py "$(BOARD)" --peer .venv-peer/bin/python --peer-weights "$(PEER_WEIGHTS)")
