#!/usr/bin/env bash
# OCaml's frame tables and exception labels on AArch64, under qemu.
# shellcheck source=tests/real/lib.sh
source "$(dirname "$0")/../../lib.sh"

debian --arch arm64 menhir libc6
export OCAMLRUNPARAM=s=4k,b
cp "$SRC/../ocaml/sums.mly" .
train() { emulate aarch64 "$ROOT/usr/bin/menhir" --only-preprocess sums.mly; }
work() {
  emulate aarch64 "$ROOT/usr/bin/menhir" --table sums.mly
  cat sums.ml
}
judge "$ROOT/usr/bin/menhir"
