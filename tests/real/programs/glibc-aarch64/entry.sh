#!/usr/bin/env bash
# The AArch64 C library, loader and unwinder, with their own assembly and TLS descriptors, under qemu.
# shellcheck source=tests/real/lib.sh
source "$(dirname "$0")/../../lib.sh"

debian --arch arm64 libc6 libgcc-s1
prepare aarch64-linux-gnu-gcc -O1 -fexceptions "$SRC/../glibc/tricks.c" -o tricks -lm
train() { emulate aarch64 ./tricks; }
work() { emulate aarch64 ./tricks all; }
judge "$ROOT"/lib/aarch64-linux-gnu/{libc.so.6,libm.so.6,ld-linux-aarch64.so.1,libgcc_s.so.1}
