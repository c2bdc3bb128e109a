#!/usr/bin/env bash
# Finds an allocation's caller by testing return addresses against the bounds of its own sections.
# shellcheck source=tests/real/lib.sh
source "$(dirname "$0")/../../lib.sh"

debian libgoogle-perftools4 libunwind8
prepare g++ -O1 "$SRC/../jemalloc/allocate.cpp" -o allocate
allocate() { launch env LD_PRELOAD=libtcmalloc.so.4 "$@" ./allocate; }
train() { allocate; }
work() {
  rm -f ./*.heap
  allocate HEAPPROFILE=heap
  # The number of allocations from each stack, and its depth.
  awk '/@ 0x/ { stack = $0; sub(/.*@/, "", stack); sub(/.*\[/, ""); print $1, split(stack, frames) }' ./*.heap | sort -n
}
judge "$ROOT/usr/lib/x86_64-linux-gnu/libtcmalloc.so.4"
