#!/usr/bin/env bash
# The RISC-V C library, loader and unwinder, under qemu.
# shellcheck source=tests/real/lib.sh
source "$(dirname "$0")/../../lib.sh"

debian --suite trixie --arch riscv64 libc6 libgcc-s1
# Debian 13's packages put the loader under /usr, and rely on this link.
ln -s usr/lib "$ROOT/lib"
prepare riscv64-linux-gnu-gcc -O1 -fexceptions -fasynchronous-unwind-tables "$SRC/../glibc/tricks.c" -o tricks -lm
train() { emulate riscv64 ./tricks; }
work() { emulate riscv64 ./tricks all; }
judge "$ROOT"/lib/riscv64-linux-gnu/{libc.so.6,libm.so.6,ld-linux-riscv64-lp64d.so.1,libgcc_s.so.1}
