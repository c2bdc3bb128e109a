#!/usr/bin/env bash
# A JIT, continuations that copy the C stack, and a conservative collector that stops threads with signals.
# shellcheck source=tests/real/lib.sh
source "$(dirname "$0")/../../lib.sh"

debian guile-3.0 guile-3.0-libs libgc1 libffi8 libgmp10 libunistring2
lib=$ROOT/usr/lib/x86_64-linux-gnu
export GUILE_SYSTEM_PATH=$ROOT/usr/share/guile/3.0 GUILE_SYSTEM_COMPILED_PATH=$lib/guile/3.0/ccache
export GUILE_AUTO_COMPILE=0 GUILE_JIT_THRESHOLD=50
train() { launch "$ROOT/usr/bin/guile-3.0" -c '(display (apply + (iota 1000)))'; }
work() { launch "$ROOT/usr/bin/guile-3.0" -s "$SRC/work.scm"; }
judge "$lib"/{libguile-3.0.so.1,libgc.so.1}
