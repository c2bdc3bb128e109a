#!/usr/bin/env bash
# V8 maps its embedded builtins a second time, and finds their frames by program counter.
# shellcheck source=tests/real/lib.sh
source "$(dirname "$0")/../../lib.sh"

conda nodejs=20.20.2
train() { launch "$ROOT/bin/node" -e 'let s = 0; for (let i = 0; i < 3e6; i++) s = (s + i * i) % 1000003; console.log(s)'; }
work() { launch "$ROOT/bin/node" "$SRC/work.js"; }
judge "$ROOT"/lib/libnode.so.*
