#!/usr/bin/env bash
# A C library that is its own loader, and cancels a thread if its program counter lies between two labels.
# shellcheck source=tests/real/lib.sh
source "$(dirname "$0")/../../lib.sh"

debian musl musl-dev
lib=$ROOT/usr/lib/x86_64-linux-musl
loader=$(find "$ROOT" -type f -name libc.so)
prepare gcc -O1 -nostdinc -nostdlib -I"$ROOT/usr/include/x86_64-linux-musl" "$lib"/{Scrt1,crti}.o "$SRC/cancel.c" \
  "$loader" "$lib/crtn.o" -Wl,--dynamic-linker="$loader" -o cancel
train() { ./cancel; }
work() { ./cancel blocked; }
judge "$loader"
