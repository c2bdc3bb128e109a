#!/usr/bin/env bash
# JITs that call C++ through generated wrappers, and WebAssembly traps that are found by program counter.
# shellcheck source=tests/real/lib.sh
source "$(dirname "$0")/../../lib.sh"

debian libmozjs-102-dev libreadline8
train() { launch "$ROOT/usr/bin/js102" -e 'print([3, 1, 2].sort())'; }
work() { launch "$ROOT/usr/bin/js102" "$SRC/../javascriptcore/work.js"; }
judge "$ROOT/usr/bin/js102"
