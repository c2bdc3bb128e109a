#!/usr/bin/env bash
# A stripped static program at a fixed address, whose shell recovers by longjmp and starts applets in itself.
# shellcheck source=tests/real/lib.sh
source "$(dirname "$0")/../../lib.sh"

debian busybox-static
train() { "$ROOT/bin/busybox" sh -c 'seq 1000 | sort -r | md5sum'; }
work() { "$ROOT/bin/busybox" sh "$SRC/work.ash"; }
judge "$ROOT/bin/busybox"
