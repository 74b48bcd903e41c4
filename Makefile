PYTHON ?= python3
PROCESSOR ?= $(shell uname -m)
BIN := .venv/bin
OPDIFF := $(BIN)/opdiff
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

export ORT_DISABLE_TELEMETRY := 1

DEMO_SUITES := tf/softsign tf/where tf/batch_matmul tf/conv2d tf/batch_norm tf/concat tf/broadcast_add \
	tf/fake_quant tf/floor_division tf/complex_expm1 tf/mlp tf/counter \
	onnx/cast onnx/batch_normalization onnx/slice onnx/split onnx/squeeze onnx/tile onnx/top_k onnx/transpose \
	onnx/softmax onnx/space_to_depth onnx/wide_integers onnx/matmul_empty jax/cast

.PHONY: install demo test lint catalog judge models torch-models fuzz harnesses bench

install: .venv/installed

# pip would compile on one core. Some packages hold files that do not compile, and that nothing imports.
.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(PIP) --no-compile --editable '.[dev]'
	$(BIN)/python -W ignore -m compileall -qq -j 0 -x '/(tests?|transformers/models)/' src .venv/lib || true
	touch $@

# Only the CPU build of PyTorch has a version that ends so. Where pip does not find it, the demo goes without.
demo:
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	if $(PIP) --no-deps '$(shell grep ^torch== constraints.txt)+cpu' 2>/dev/null; then $(MAKE) install; \
	else $(PIP) --editable '.[all]'; fi
	mkdir -p out
	$(OPDIFF) run $(DEMO_SUITES) $$($(BIN)/python -c 'import executorch' 2>/dev/null && echo torch/attention) \
		--json out/demo.json --html out/demo.html --exit-zero

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(BIN)/pytest -n 2 --dist loadfile

# The rest take from minutes to an hour. LITERT, IREE and ONNX_TF are paths of those projects' checkouts.

catalog: install
	mkdir -p out
	$(OPDIFF) setup litert-torch
	$(OPDIFF) run --json out/catalog.json --html out/catalog.html --exit-zero
	$(BIN)/python benchmarks/support_table.py out/catalog.json --processor "$(PROCESSOR)"

judge: install
	$(BIN)/python benchmarks/judge.py

# The exporters need an older Transformers.
.venv-export/installed: benchmarks/models/export-requirements.txt
	test -x .venv-export/bin/python || $(PYTHON) -m venv .venv-export
	.venv-export/bin/python -m pip install --quiet --requirement $<
	touch $@

models: install .venv-export/installed
	mkdir -p out/models
	.venv-export/bin/python benchmarks/models/export.py out/models
	$(BIN)/python benchmarks/models/measure.py out/models $(PARTS)

torch-models: install
	$(OPDIFF) setup litert-torch
	$(BIN)/python benchmarks/models/torch_models.py out/torch-models

# NNSMITH is a Python that has NNSmith 0.1.0 beside the packages of .venv.
fuzz: install
	$(BIN)/python benchmarks/fuzz/measure.py out/fuzz $(PARTS) $(if $(NNSMITH),--nnsmith "$(NNSMITH)")

harnesses: install
	$(BIN)/python benchmarks/harnesses.py $(if $(LITERT),--litert "$(LITERT)") $(if $(IREE),--iree "$(IREE)") \
		$(if $(ONNX_TF),--onnx-tf "$(ONNX_TF)") $(if $(COUNTS),--counts "$(COUNTS)")

bench: install
	$(BIN)/python benchmarks/speed/measure.py $(PARTS) $(if $(LITERT),--litert "$(LITERT)") \
		$(if $(SHARD),--shard "$(SHARD)")
