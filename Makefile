# `run` and `test` need only Rust, make and a C compiler.

PYTHON_FILES := $(shell find tests sim -name '*.py')
PYTHON_SOURCES := $(shell find tests sim -name '*.py' -not -name 'test_*')
REQUIREMENTS := $(shell find tests sim -name requirements.txt)
VENV := target/venv
SEEDS ?= 0..1000
BENCH ?= peers
PEER_BIN ?= target/peers/bin

.PHONY: run test chaos interop lint bench sim planted

# A three-node cluster on this machine, until Ctrl-C.
run:
	cargo run --release --locked -- dev

test:
	cargo test --workspace --locked

# ringkv as other programs see it. It needs Python 3.11 or later with venv, npm, micromamba, and Debian's
# chromium and prometheus packages.
interop: $(VENV)/installed target/tools/bin/valkey-server target/npm/node_modules
	cargo test --workspace --locked --no-run
	$(VENV)/bin/python -m unittest discover --start-directory tests/interop

# Power cuts and full disks on loop-mounted images. Needs Linux, root, e2fsprogs and mount.
chaos:
	cargo test --locked --test power_cut -- --ignored --test-threads 1

lint: $(if $(PYTHON_FILES),$(VENV)/installed)
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
ifneq ($(PYTHON_FILES),)
	$(VENV)/bin/ruff check --no-cache $(PYTHON_FILES)
	$(VENV)/bin/ruff format --no-cache --check $(PYTHON_FILES)
	$(VENV)/bin/mypy --strict --cache-dir target/mypy $(PYTHON_SOURCES)
endif

sim:
	cargo run --release --locked --bin ringkv-sim -- --seeds $(SEEDS)

# The faulty binary goes to a directory of its own. Only the built dependencies are shared.
planted:
	RUSTC_WORKSPACE_WRAPPER=$(CURDIR)/sim/plant.sh CARGO_BUILD_BUILD_DIR=$(CURDIR)/target \
		cargo run --release --locked --target-dir target/planted --bin ringkv-sim -- planted

# Rewrites tables of docs/performance.md, which says what this needs.
bench: $(if $(filter peers requests elements all,$(BENCH)),$(PEER_BIN)/etcd)
	cargo build --release --locked --bin ringkv
	python3 -m tests.bench $(BENCH) --peer-bin $(PEER_BIN) --publish

target/peers/bin/etcd:
	micromamba create --yes --prefix $(CURDIR)/target/peers --override-channels -c conda-forge etcd garage=2 valkey-server

target/tools/bin/valkey-server:
	micromamba create --yes --quiet --prefix $(CURDIR)/target/tools --override-channels -c conda-forge valkey-server=9.1

target/npm/node_modules:
	npm install --silent --ignore-scripts --prefix target/npm \
		connect-redis@9.0.0 express@5.3.0 express-session@1.19.0 ioredis@6.2.0 redis@6.4.0

$(VENV)/installed: $(REQUIREMENTS)
	python3 -m venv $(VENV)
	$(VENV)/bin/pip install --quiet ruff mypy $(addprefix -r ,$(REQUIREMENTS))
	touch $@
