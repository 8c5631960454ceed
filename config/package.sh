#!/bin/sh
# For `make dist`: packs the build in $1 as version $2, into an archive and a .deb in the directory $3.
set -eu
build=$1 version=$2 out=$3
name=ringkv-$version-$(uname -m)-linux
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
umask 022
mkdir -p "$out"

tree=$work/$name
install -D "$build/ringkv" "$tree/bin/ringkv"
make --silent install-c PREFIX="$tree" BUILD="$build"
complete_for() {
    mkdir -p "$(dirname "$tree/share/$2")"
    "$build/ringkv" completions "$1" >"$tree/share/$2"
}
complete_for bash bash-completion/completions/ringkv
complete_for zsh zsh/vendor-completions/_ringkv
complete_for fish fish/vendor_completions.d/ringkv.fish

deb=$work/deb
mkdir -p "$deb/DEBIAN" "$deb/etc/ringkv" "$deb/lib/systemd/system"
cp -R "$tree" "$deb/usr"
for place in "$tree" "$deb/usr/share/doc/ringkv"; do
    mkdir -p "$place"
    cp -R README.md docs config "$place"
    # The header and the examples that the docs link to.
    cp --parents src/c/ringkv.h tests/c/example.c tests/examples.rs tests/interop/native.py "$place"
    rm "$place/config/package.sh"
done
tar -czf "$out/$name.tar.gz" --owner=0 --group=0 -C "$work" "$name"

# The service is not started, since it needs the cluster's secret first.
sed -e '/^# /d' -e 's|/usr/local/bin|/usr/bin|' config/ringkv.service >"$deb/lib/systemd/system/ringkv.service"
cp config/cluster.toml "$deb/etc/ringkv"
echo /etc/ringkv/cluster.toml >"$deb/DEBIAN/conffiles"
echo 'activate-noawait ldconfig' >"$deb/DEBIAN/triggers"
cat >"$deb/DEBIAN/control" <<END
Package: ringkv
Version: $version
Architecture: $(dpkg --print-architecture)
Maintainer: The ringkv project
Section: database
Priority: optional
Depends: libc6 (>= $(getconf GNU_LIBC_VERSION | cut -d' ' -f2)), libgcc-s1
Description: masterless, Dynamo-style key-value store
 The server and its command line in one binary, a systemd unit, and the C library.
END
dpkg-deb --root-owner-group -Zgzip --build "$deb" "$out" >/dev/null
ls "$out"
