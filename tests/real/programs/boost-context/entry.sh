#!/usr/bin/env bash
# Assembly that switches stacks, and stores its own inner labels as return addresses.
# shellcheck source=tests/real/lib.sh
source "$(dirname "$0")/../../lib.sh"

debian libboost-context1.74.0
library=$ROOT/usr/lib/x86_64-linux-gnu/libboost_context.so.1.74.0
prepare g++ -O1 "$SRC/fibers.cpp" "$library" -o fibers
train() { launch ./fibers; }
work() { launch ./fibers unwind; }
judge fibers --may-stay "$library"
