#!/bin/sh
# Builds release 1 from git, as target/release-1/debug/ringkv.
set -eu
cd "$(dirname "$0")/../.."

commit=e3886712d674a7ab796424b40206ef7572ade0ae
source=target/release-1/source

if [ ! -d $source ]; then
    if ! git cat-file -e "$commit^{commit}" 2>/dev/null; then
        echo "Release 1 is commit $commit, which this checkout lacks." >&2
        echo "Use a full clone of the repository. In a shallow one, run: git fetch --unshallow" >&2
        exit 1
    fi
    rm -rf $source.new
    mkdir -p $source.new
    git archive $commit | tar -x -C $source.new

    # Without its own profiles, release 1 follows .cargo/config.toml and so reuses the built dependencies.
    # It needs a version of its own, or cargo would take its crates and this checkout's for the same ones.
    sed -e '/^\[profile\./,$d' -e 's/^version = "0.1.0"$/version = "0.1.0+release1"/' \
        $source.new/Cargo.toml >$source.new/edited
    mv $source.new/edited $source.new/Cargo.toml
    sed -E '/^name = "ringkv(-sim)?"$/{n;s/"$/+release1"/;}' $source.new/Cargo.lock >$source.new/edited
    mv $source.new/edited $source.new/Cargo.lock
    mv $source.new $source
fi

# Dependencies are reused only if they have the features that `make test` gives them. Asking for an example
# brings in the dev-dependencies, which add some. No example is built, since the only one needs a feature.
# The binary goes to a directory of its own, so that it does not replace target/debug/ringkv.
CARGO_BUILD_BUILD_DIR=$PWD/target cargo build --manifest-path $source/Cargo.toml --workspace --locked \
    --target-dir target/release-1 --bin ringkv --examples
