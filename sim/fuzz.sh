#!/bin/sh
# Cargo's wrapper of rustc for `make fuzz`. It adds the coverage that guides libFuzzer to ringkv's own code.
exec "$@" -Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=3 \
    -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
    -Cllvm-args=-sanitizer-coverage-trace-compares
