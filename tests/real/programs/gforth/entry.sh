#!/usr/bin/env bash
# Builds native code by copying the bytes between labels of its own interpreter.
# shellcheck source=tests/real/lib.sh
source "$(dirname "$0")/../../lib.sh"

debian gforth gforth-lib gforth-common libltdl7
forth() { launch "$ROOT/usr/bin/gforth-fast" -i "$(find "$ROOT" -name gforth.fi -print -quit)" -e "$1 cr bye"; }
train() { forth ': sum 0 1000 0 do i + loop ; sum .'; }
work() {
  forth ": fib dup 2 < if exit then dup 1- recurse swap 2 - recurse + ; 25 fib .
    : fault 0 @ ; ' fault catch . : divide 1 0 / ; ' divide catch . 2e fsqrt f."
}
judge --may-stay "$ROOT/usr/bin/gforth-fast"
