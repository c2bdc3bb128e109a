#!/usr/bin/env bash
# Takes errors and stack overflow as signals, and walks a stack of Lisp frames and C frames to collect garbage.
# shellcheck source=tests/real/lib.sh
source "$(dirname "$0")/../../lib.sh"

debian sbcl
export SBCL_HOME=$ROOT/usr/lib/sbcl
lisp() { "$ROOT/usr/bin/sbcl" --core "$SBCL_HOME/sbcl.core" --noinform --no-sysinit --non-interactive "$@"; }
train() { lisp --eval '(progn (gc) (print (expt 3 100)))'; }
work() { lisp --load "$SRC/work.lisp"; }
judge "$ROOT/usr/bin/sbcl"
