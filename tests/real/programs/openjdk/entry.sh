#!/usr/bin/env bash
# HotSpot's SafeFetch compares a faulting program counter with the first instruction of a routine.
# shellcheck source=tests/real/lib.sh
source "$(dirname "$0")/../../lib.sh"

debian openjdk-17-jre-headless openjdk-17-jdk-headless
jdk=$ROOT/usr/lib/jvm/java-17-openjdk-amd64
prepare gcc "$SRC/host.c" -o host -I"$jdk/include" -I"$jdk/include/linux" \
  -L"$jdk/lib/server" -ljvm -Wl,-rpath,"$jdk/lib/server"
train() { launch ./host; }
work() { launch ./host bad-handle; }
judge "$jdk/lib/server/libjvm.so"
