# `run` and `test` need only Rust, make and a C compiler.

PYTHON_FILES := $(shell find tests sim -name '*.py')
PYTHON_SOURCES := $(shell find tests sim -name '*.py' -not -name 'test_*')
REQUIREMENTS := $(shell find tests sim -name requirements.txt)
VENV := target/venv
DASHBOARD := src/api/http/dashboard
SEEDS ?= 0..1000
FUZZ ?= context cursor peer backup native resp memcached script
FUZZ_SECONDS ?= 180
CHAOS_SECONDS ?= 60
BENCH ?= peers
PEER_BIN ?= target/peers/bin
MAX_CLIENT_CRATES := 110
PREFIX ?= /usr/local
BUILD ?= target/release
DIST ?= target/dist
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)

.PHONY: run test chaos interop lint lint-dashboard bench sim planted fuzz chaos-cluster upgrade cost c-library install-c dist package

# A three-node cluster on this machine, until Ctrl-C. It shares the dev profile with `make test`, which
# leaves ringkv itself unoptimised. To measure speed, use `cargo run --release -- dev`.
run:
	cargo run --locked -- dev

test:
	cargo test --workspace --locked

# libringkv, which nothing else builds.
c-library:
	cargo build --release --locked -p ringkv-c

# Installs what `make c-library` has built, or the build in BUILD, under $(DESTDIR)$(PREFIX).
install-c:
	install -D -m 644 src/c/ringkv.h $(DESTDIR)$(PREFIX)/include/ringkv.h
	install -D -m 644 $(BUILD)/libringkv_c.a $(DESTDIR)$(PREFIX)/lib/libringkv.a
	install -D $(BUILD)/libringkv_c.so $(DESTDIR)$(PREFIX)/lib/libringkv.so.0
	ln -sf libringkv.so.0 $(DESTDIR)$(PREFIX)/lib/libringkv.so
	mkdir -p $(DESTDIR)$(PREFIX)/lib/pkgconfig
	sed 's|@VERSION@|$(VERSION)|' src/c/ringkv.pc.in > $(DESTDIR)$(PREFIX)/lib/pkgconfig/ringkv.pc

# An archive and a .deb in $(DIST), with the binary, the C library, completions and config/. It needs dpkg.
dist: c-library
	cargo build --release --locked --bin ringkv
	$(MAKE) package

package:
	config/package.sh $(BUILD) $(VERSION) $(DIST)

# ringkv as other programs see it. It needs Python 3.11 or later with venv, npm, micromamba, and Debian's
# chromium, memcached, openssl, pkgconf and prometheus packages.
interop: $(VENV)/installed target/tools/bin/valkey-server target/npm/node_modules
	cargo build --workspace --locked --lib --tests
	$(VENV)/bin/python -m unittest discover --start-directory tests/interop

# Needs Linux, root, e2fsprogs, iproute2, nftables, util-linux and the repository's history.
chaos: chaos-cluster
	cargo test --workspace --locked --test power_cut -- --ignored --test-threads 1

chaos-cluster:
	tests/upgrade/build-release-1.sh
	RELEASE_1=$(CURDIR)/target/release-1/debug/ringkv CHAOS_SECONDS=$(CHAOS_SECONDS) cargo test --workspace --locked --test chaos -- --ignored --nocapture --test-threads 1

# Upgrades a loaded cluster of release 1 node by node. It needs the repository's history.
upgrade:
	tests/upgrade/build-release-1.sh
	RELEASE_1=$(CURDIR)/target/release-1/debug/ringkv cargo test --workspace --locked --test upgrade -- --ignored --nocapture

# Fails if a get or a put costs more than tests/cost/figures.json allows. RECORD=1 rewrites that file.
# It needs valgrind and Python 3.11 or later.
cost:
	cargo build --release --locked --example cost
	python3 tests/cost/count.py target/release/examples/cost $(if $(RECORD),--record)

# It needs npm, and Python 3.11 or later with venv.
lint: lint-dashboard $(if $(PYTHON_FILES),$(VENV)/installed)
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --all-features --locked -- -D warnings
	cargo clippy -p ringkv --lib --no-default-features --locked -- -D warnings
	tree=$$(cargo tree -p ringkv --no-default-features --locked -e normal,build --prefix none) && \
		crates=$$(echo "$$tree" | cut -d' ' -f1,2 | sort -u | wc -l) && \
		echo "The client alone needs $$crates crates, of at most $(MAX_CLIENT_CRATES)." && \
		test $$crates -le $(MAX_CLIENT_CRATES)
ifneq ($(PYTHON_FILES),)
	$(VENV)/bin/ruff check --no-cache $(PYTHON_FILES)
	$(VENV)/bin/ruff format --no-cache --check $(PYTHON_FILES)
	$(VENV)/bin/mypy --strict --cache-dir target/mypy $(PYTHON_SOURCES)
endif

lint-dashboard: target/lint/node_modules
	target/lint/node_modules/.bin/tsc --project $(DASHBOARD)
	cd $(DASHBOARD) && $(CURDIR)/target/lint/node_modules/.bin/biome ci --error-on-warnings .

sim:
	cargo run --release --locked --bin ringkv-sim -- --seeds $(SEEDS)

# These two binaries go to directories of their own. Only the built dependencies are shared.
planted:
	RUSTC_WORKSPACE_WRAPPER=$(CURDIR)/sim/plant.sh CARGO_BUILD_BUILD_DIR=$(CURDIR)/target \
		cargo run --locked --config profile.dev.package.ringkv.opt-level=1 --config profile.dev.package.ringkv-sim.opt-level=1 \
		--target-dir target/planted --bin ringkv-sim -- planted sim/scenarios/*.sim

# Needs a C++ compiler. An input that fails is saved in target/fuzz.
fuzz:
	RUSTC_WORKSPACE_WRAPPER=$(CURDIR)/sim/fuzz.sh CARGO_BUILD_BUILD_DIR=$(CURDIR)/target \
		cargo build --workspace --locked --config profile.dev.package.ringkv.opt-level=1 --config profile.dev.package.mlua.opt-level=1 \
		--target-dir target/fuzz --features ringkv/fuzz --example fuzz
	for name in $(FUZZ); do mkdir -p target/fuzz/$$name && \
		FUZZ=$$name CORPUS=target/fuzz/$$name target/fuzz/debug/examples/fuzz target/fuzz/$$name -verbosity=0 -print_funcs=0 \
		-print_final_stats=1 -max_total_time=$(FUZZ_SECONDS) -max_len=2048 -timeout=$$(test $$name = script && echo 3 || echo 30) -malloc_limit_mb=$$(test $$name = script && echo 128 || echo 2048) \
		-artifact_prefix=target/fuzz/$$name- \
		|| exit; done

# Rewrites tables of docs/performance.md, which says what this needs.
bench: $(if $(filter peers requests transactions elements threads large all,$(BENCH)),$(PEER_BIN)/etcd) \
	$(if $(filter dead-data churn delete flush expiry logins cached space jobs moving,$(BENCH)),$(PEER_BIN)/valkey-server) \
	$(if $(filter jobs all,$(BENCH)),target/npm/node_modules) \
	$(if $(filter queries all,$(BENCH)),$(PEER_BIN)/mongod $(VENV)/installed)
	cargo build --release --locked --bin ringkv
	PATH="$(VENV)/bin:$$PATH" python3 -m tests.bench $(BENCH) --peer-bin $(PEER_BIN) --publish

target/peers/bin/valkey-server: | target/peers/bin/etcd

# It is large, so only the benchmark that needs it installs it.
target/peers/bin/mongod: | target/peers/bin/etcd
	micromamba create --yes --prefix $(CURDIR)/target/mongodb --override-channels -c conda-forge mongodb
	ln -s ../../mongodb/bin/mongod $@

target/peers/bin/etcd:
	micromamba create --yes --prefix $(CURDIR)/target/peers --override-channels -c conda-forge etcd garage=2 valkey-server

target/tools/bin/valkey-server:
	micromamba create --yes --quiet --prefix $(CURDIR)/target/tools --override-channels -c conda-forge valkey-server=9.1

target/npm/node_modules:
	npm install --silent --ignore-scripts --prefix target/npm \
		connect-redis@9.0.0 express@5.3.0 express-session@1.19.0 ioredis@6.2.0 redis@6.4.0 \
		bullmq@6.9.0 socket.io@4.8.4 socket.io-client@4.8.4 @socket.io/redis-adapter@8.3.0

target/lint/node_modules:
	npm install --silent --ignore-scripts --prefix target/lint typescript@5.9.3 @biomejs/biome@2.6.12

$(VENV)/installed: $(REQUIREMENTS)
	python3 -m venv $(VENV)
	$(VENV)/bin/pip install --quiet ruff mypy $(addprefix -r ,$(REQUIREMENTS))
	touch $@
