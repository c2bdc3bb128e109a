#!/usr/bin/env bash
# OCaml's collector finds each frame's layout by its return address, and exceptions jump to stored labels.
# shellcheck source=tests/real/lib.sh
source "$(dirname "$0")/../../lib.sh"

debian menhir
# Menhir, a parser generator, is compiled by ocamlopt. A small minor heap makes it collect often.
export OCAMLRUNPARAM=s=4k,b
cp "$SRC/sums.mly" .
train() { "$ROOT/usr/bin/menhir" --only-preprocess sums.mly; }
work() {
  "$ROOT/usr/bin/menhir" --table --canonical sums.mly
  cat sums.ml
  echo '%token %%' >broken.mly
  "$ROOT/usr/bin/menhir" broken.mly 2>&1 || (($? == 1))
}
judge "$ROOT/usr/bin/menhir"
