# Every target installs what it needs, so each works in a fresh clone.

PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
PIP := $(BIN)/python -m pip

# Ray looks for cloud metadata servers whenever it starts. Where this wrapper exists and works, it keeps Ray on loopback.
LOOPBACK_ONLY ?= ../shared/tools/loopback-only
ISOLATED = $(shell $(LOOPBACK_ONLY) true 2>/dev/null && echo $(LOOPBACK_ONLY))

# The folder for the peers' environments: v-paddle, v-torch and intel.so.
PEER_ENVS ?= ../peers

# Where Python may not write bytecode, every actor would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all test-floors lint protos check-protos check-installs bench peers dev

demo: .venv/has-rayps
	$(ISOLATED) $(BIN)/rayps demo $(ARGS)

test test-floors: LEFT_OUT = and not slow
test: .venv/has-test
test-all: .venv/has-test-recipes
test-floors: BIN = $(CURDIR)/.venv-floors/bin
test-floors: export NUMBA_CACHE_DIR = $(CURDIR)/.venv-floors/kernels
test-floors: .venv-floors/has-test
test test-all test-floors:
	$(ISOLATED) $(BIN)/pytest -q -m 'not ray $(LEFT_OUT)' --numprocesses auto --maxprocesses 4 --dist loadfile $(ARGS)
	$(ISOLATED) $(BIN)/pytest -q -m 'ray $(LEFT_OUT)' $(ARGS)

bench: .venv/has-rayps
	$(ISOLATED) $(BIN)/python -m benchmarks.criteo_dnn --peer-envs $(PEER_ENVS) $(ARGS)

lint: .venv/has-lint .build/rayps
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	cd .build && $(BIN)/mypy --config-file ../pyproject.toml -p rayps
	$(BIN)/lint-imports --cache-dir .build/import-linter

# Code from an old protoc runs on every later protobuf, but not the other way round. This one needs Python 3.11 or 3.12.
protoc = .venv-protoc/bin/python -m grpc_tools.protoc -I.build --python_out=$1 --pyi_out=$1 .build/rayps/protos/*.proto

protos: .venv-protoc/has-protoc .build/rayps
	$(call protoc,.build)

# The generated code is current, and works on the oldest protobuf that pyproject.toml admits.
check-protos: .venv-protoc/has-protoc .build/rayps .venv/has-test .build/oldest-protobuf
	rm -rf .build/generated && mkdir .build/generated
	$(call protoc,.build/generated)
	for name in $$(ls protos .build/generated/rayps/protos | grep '_pb2\.' | sort -u); do \
	    cmp protos/$$name .build/generated/rayps/protos/$$name || { echo "Run: make protos"; exit 1; }; \
	done
	PYTHONPATH=.build/oldest-protobuf $(BIN)/pytest -q tests/protos

check-installs: .venv/has-test
	.ci/check-installs

peers:
	PYTHON=$(PYTHON) benchmarks/peers/install $(PEER_ENVS)

dev: .venv/has-lint .venv-protoc/has-protoc .build/oldest-protobuf

.venv/pyvenv.cfg .venv-protoc/pyvenv.cfg .venv-floors/pyvenv.cfg:
	$(PYTHON) -m venv $(@D)

.venv/has-rayps: pyproject.toml | .venv/pyvenv.cfg
	$(PIP) install --quiet --editable .
	@touch $@

# Compiling every file of these large packages would take minutes, and the tests import few of them.
.venv/has-test: pyproject.toml | .venv/pyvenv.cfg
	$(PIP) install --quiet --no-compile --editable '.[test]'
	@touch .venv/has-rayps $@

.venv/has-test-recipes: .venv/has-test
	$(PIP) install --quiet --no-compile --editable '.[test,test-recipes]'
	@touch $@

.venv/has-lint: pyproject.toml | .venv/pyvenv.cfg
	$(PIP) install --quiet --no-compile --editable '.[test,lint]'
	@touch .venv/has-rayps .venv/has-test $@

# Each dependency at the lowest version that pyproject.toml admits. That Ray's datasets do not work with pandas 3.
.venv-floors/has-test: pyproject.toml | .venv-floors/pyvenv.cfg
	.venv-floors/bin/python -m pip install --quiet --no-compile --editable '.[test]' 'pandas<3' \
	    $$(sed -n '/^dependencies/,/^]/s/.*"\(.*\)>=\(.*\)".*/\1==\2/p' $<)
	@touch $@

.venv-protoc/has-protoc: | .venv-protoc/pyvenv.cfg
	.venv-protoc/bin/python -m pip install --quiet grpcio-tools==1.62.3
	@touch $@

.build/oldest-protobuf: pyproject.toml | .venv-protoc/has-protoc
	rm -rf $@
	.venv-protoc/bin/python -m pip install --quiet --no-warn-conflicts --target $@ \
	    $$(sed -n 's/.*"protobuf>=\([0-9.]*\)".*/protobuf==\1/p' $<)

# protoc and mypy want the package in a folder of its own name.
.build/rayps:
	mkdir -p .build && ln -s .. $@
