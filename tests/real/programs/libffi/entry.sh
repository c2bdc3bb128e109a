#!/usr/bin/env bash
# Upstream's build maps a page of closure trampolines a second time, from its own file.
# shellcheck source=tests/real/lib.sh
source "$(dirname "$0")/../../lib.sh"

# Debian and conda-forge both switch those trampolines off, so upstream's source is built once, with its defaults.
build_upstream() {
  debian_apt deb-src bookworm amd64 source --download-only libffi || return
  mkdir source && tar -xf downloads/libffi_*.orig.tar.gz -C source --strip-components=1 || return
  (cd source && ./configure --prefix="$1" --disable-{static,docs,multi-os-directory,dependency-tracking} && make install)
}
fetch build_upstream
LIBRARIES=$ROOT/lib
prepare gcc -O1 "$SRC/closures.c" -o closures -I"$ROOT/include" -L"$ROOT/lib" -lffi
train() { launch ./closures 2; }
# More closures than one page of trampolines holds.
work() { launch ./closures 600; }
judge "$ROOT/lib/libffi.so.8"
