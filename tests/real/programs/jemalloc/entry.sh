#!/usr/bin/env bash
# Replaces malloc before constructors run, and unwinds through its own frames to profile allocations.
# shellcheck source=tests/real/lib.sh
source "$(dirname "$0")/../../lib.sh"

debian libjemalloc2
prepare g++ -O1 "$SRC/allocate.cpp" -o allocate
allocate() { LD_PRELOAD=$ROOT/usr/lib/x86_64-linux-gnu/libjemalloc.so.2 ./allocate; }
train() { allocate; }
work() {
  rm -f ./*.heap
  MALLOC_CONF=prof:true,lg_prof_sample:0,prof_final:true,prof_prefix:heap allocate
  # The depth of each stack that still holds memory.
  awk '/^@/ { print NF }' ./*.heap | sort -n
}
judge "$ROOT/usr/lib/x86_64-linux-gnu/libjemalloc.so.2"
