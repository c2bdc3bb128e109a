#!/usr/bin/env bash
# Static programs with no C library, whose runtime has its own exceptions and turns faults into them.
# shellcheck source=tests/real/lib.sh
source "$(dirname "$0")/../../lib.sh"

debian fp-compiler-3.2.2 fp-units-rtl-3.2.2
export FPC_HOME=$ROOT/usr/lib/x86_64-linux-gnu/fpc/3.2.2
compile() { "$FPC_HOME/ppcx64" -n "-Fu$FPC_HOME/units/x86_64-linux/rtl" "-FE$SCRATCH" "$@"; }
# The packaged compiler has neither symbols nor unwind tables, so a program with symbols is linked from the runtime too.
prepare compile -O2 -Xs- "$SRC/faults.pas"
train() {
  ./faults
  compile -iV
}
work() {
  ./faults all
  compile -s -a -O3 "$SRC/faults.pas"
  cat faults.s
}
judge faults --may-stay "$FPC_HOME/ppcx64"
