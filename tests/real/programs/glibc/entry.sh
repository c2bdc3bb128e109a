#!/usr/bin/env bash
# The C library and its loader: IFUNCs, signal return, thread cancellation, contexts, and code that runs before relocation.
# shellcheck source=tests/real/lib.sh
source "$(dirname "$0")/../../lib.sh"

debian libc6 libgcc-s1
lib=$ROOT/lib/x86_64-linux-gnu
prepare gcc -O1 -fexceptions "$SRC/tricks.c" -o tricks -lm -Wl,--dynamic-linker="$lib/ld-linux-x86-64.so.2"
train() { launch ./tricks; }
work() { launch ./tricks all; }
judge "$lib"/{libc.so.6,libm.so.6,ld-linux-x86-64.so.2,libgcc_s.so.1}
