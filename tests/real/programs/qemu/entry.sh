#!/usr/bin/env bash
# Its signal handler tests the program counter against labels in its system-call routine, and its JIT calls helpers.
# shellcheck source=tests/real/lib.sh
source "$(dirname "$0")/../../lib.sh"

debian qemu-user-static
prepare aarch64-linux-gnu-gcc -O1 -static "$SRC/guest.c" -o guest
train() { "$ROOT/usr/bin/qemu-aarch64-static" ./guest; }
work() { "$ROOT/usr/bin/qemu-aarch64-static" ./guest signals; }
judge "$ROOT/usr/bin/qemu-aarch64-static"
