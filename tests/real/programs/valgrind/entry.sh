#!/usr/bin/env bash
# Lets its guest run only between two labels, and compares the program counter with labels kept in data.
# shellcheck source=tests/real/lib.sh
source "$(dirname "$0")/../../lib.sh"

debian valgrind
export VALGRIND_LIB=$ROOT/usr/libexec/valgrind
prepare gcc -g "$SRC/guest.c" -o guest
under() { "$ROOT/usr/bin/valgrind.bin" -q --vgdb=no --read-inline-info=no "$@" 2>&1 | sed 's/==[0-9]*==//'; }
train() {
  under /bin/true
  under --tool=helgrind /bin/true
}
work() {
  under ./guest
  under --tool=helgrind ./guest
}
judge "$VALGRIND_LIB"/{memcheck,helgrind}-amd64-linux
