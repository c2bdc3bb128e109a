#!/usr/bin/env bash
# AddressSanitizer intercepts the C library, records its own program counter, and unwinds to report errors.
# shellcheck source=tests/real/lib.sh
source "$(dirname "$0")/../../lib.sh"

debian libasan8
prepare gcc -g -fsanitize=address -fsanitize-recover=address "$SRC/errors.c" -o errors
export ASAN_OPTIONS='halt_on_error=0:exitcode=0:stack_trace_format="frame %n %m %f"'
train() { launch ./errors; }
work() {
  launch ./errors all 2>report
  # The names of the library's own frames are left out, because a fragment of a split function has its own name.
  awk '/^SUMMARY/ { print $3 } /^frame/ { print $2, $3, ($3 ~ /libasan/ ? "" : $4) }' report
}
judge "$ROOT/usr/lib/x86_64-linux-gnu/libasan.so.8"
