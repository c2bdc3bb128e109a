#!/usr/bin/env bash
# Assembly without unwind information, which enters unrolled loops by computed jumps and is chosen at run time.
# shellcheck source=tests/real/lib.sh
source "$(dirname "$0")/../../lib.sh"

debian libgmp10 libgmp-dev
lib=$ROOT/usr/lib/x86_64-linux-gnu
prepare gcc -O1 "$SRC/sizes.c" -o sizes -I"$ROOT/usr/include/x86_64-linux-gnu" -L"$lib" -lgmp
train() { launch ./sizes 3; }
work() { launch ./sizes 120; }
judge "$lib/libgmp.so.10"
