#!/usr/bin/env bash
# LuaJIT's AArch64 interpreter, whose compiled traces branch straight into the program's own code, under qemu.
# shellcheck source=tests/real/lib.sh
source "$(dirname "$0")/../../lib.sh"

debian --arch arm64 luajit libluajit-5.1-2 libc6 libgcc-s1
train() { emulate aarch64 "$ROOT/usr/bin/luajit" -e 'local s = 0 for i = 1, 1e5 do s = s + i % 7 end print(s)'; }
work() { emulate aarch64 "$ROOT/usr/bin/luajit" "$SRC/../luajit/work.lua"; }
judge "$ROOT/usr/bin/luajit"
