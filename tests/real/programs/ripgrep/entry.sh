#!/usr/bin/env bash
# A stripped Rust program, with threads, trait objects and functions chosen by processor feature.
# shellcheck source=tests/real/lib.sh
source "$(dirname "$0")/../../lib.sh"

conda --no-deps ripgrep=14.1.1
prepare strip -o rg "$ROOT/bin/rg"
mkdir text && seq 200000 | split -l 20000 - text/
train() { ./rg -c '12+3' text/aa; }
work() {
  ./rg -j4 -n '^(\d)9{3}\b|77777' text | sort
  ./rg -P -c '(\d)\1{3}' text/ab
  ./rg '(' text 2>&1 || echo "status $?"
}
judge rg
