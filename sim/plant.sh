#!/bin/sh
# Cargo's wrapper of rustc for `make planted`. Unlike RUSTFLAGS, it leaves the dependencies as they are.
exec "$@" --cfg planted_bugs
