#!/usr/bin/env bash
# An unwinder other than libgcc, which steps out of its own frames and resumes a saved context.
# shellcheck source=tests/real/lib.sh
source "$(dirname "$0")/../../lib.sh"

debian libunwind8 libunwind-dev
lib=$ROOT/usr/lib/x86_64-linux-gnu
prepare gcc -O1 "$SRC/walk.c" -o walk -I"$ROOT/usr/include/x86_64-linux-gnu" -L"$lib" -lunwind
train() { launch ./walk; }
work() { launch ./walk from-signal; }
judge "$lib/libunwind.so.8" walk
