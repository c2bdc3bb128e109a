#!/usr/bin/env bash
# An interpreter in assembly that dispatches by distances from its start, with a JIT and its own personality routine.
# shellcheck source=tests/real/lib.sh
source "$(dirname "$0")/../../lib.sh"

debian luajit libluajit-5.1-2
train() { launch "$ROOT/usr/bin/luajit" -e 'local s = 0 for i = 1, 1e5 do s = s + i % 7 end print(s)'; }
work() { launch "$ROOT/usr/bin/luajit" "$SRC/work.lua"; }
judge "$ROOT/usr/bin/luajit"
