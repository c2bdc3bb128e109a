#!/usr/bin/env bash
# Its interpreter is generated assembly full of labels, and its JITs call and patch around C++ functions.
# shellcheck source=tests/real/lib.sh
source "$(dirname "$0")/../../lib.sh"

debian libjavascriptcoregtk-4.0-{bin,18} libatomic1 libglib2.0-0 libicu72
train() { launch "$ROOT/usr/bin/jsc" -e 'print([3, 1, 2].sort())'; }
work() {
  launch "$ROOT/usr/bin/jsc" "$SRC/work.js"
  launch "$ROOT/usr/bin/jsc" --useJIT=false "$SRC/work.js"
}
judge "$ROOT/usr/lib/x86_64-linux-gnu/libjavascriptcoregtk-4.0.so.18"
