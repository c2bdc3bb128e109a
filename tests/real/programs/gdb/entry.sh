#!/usr/bin/env bash
# A large C++ program that throws for every error, and carries exceptions across C frames by longjmp.
# shellcheck source=tests/real/lib.sh
source "$(dirname "$0")/../../lib.sh"

debian gdb-minimal libexpat1 libreadline8 libncursesw6 libgmp10
echo 'struct point { int x, y; } origin = {3, 4}; int main(void) { return origin.x - 3; }' >debuggee.c
prepare gcc -g debuggee.c -o debuggee
gdb() { launch "$ROOT/usr/bin/gdb" -nx -batch debuggee "$@" 2>&1; }
train() { gdb -ex 'print origin'; }
work() { gdb -ex 'print missing' -ex 'print 1 / 0' -ex 'print (' -ex 'x/x 0x7000000' -ex 'disassemble main' -ex 'ptype origin'; }
judge "$ROOT/usr/bin/gdb"
