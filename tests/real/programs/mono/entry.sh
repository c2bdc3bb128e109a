#!/usr/bin/env bash
# A JIT that turns faults into exceptions and unwinds from managed frames through its own C code.
# shellcheck source=tests/real/lib.sh
source "$(dirname "$0")/../../lib.sh"

debian mono-runtime-sgen mono-runtime-common mono-mcs libmono-corlib4.5-dll libmono-system4.0-cil \
  libmono-system-core4.0-cil libmono-system-xml4.0-cil
export MONO_CFG_DIR=$ROOT/etc MONO_PATH=$ROOT/usr/lib/mono/4.5 MONO_DISABLE_SHARED_AREA=1
# The configuration gives the native helper library's installed path. Without its folder, the library path finds it.
# shellcheck disable=SC2016 # The variable is Mono's.
prepare sed -i 's|$mono_libdir/||' "$ROOT/etc/mono/config"
mono() { launch "$ROOT/usr/bin/mono-sgen" "$@"; }
prepare mono "$MONO_PATH/mcs.exe" -noconfig -out:work.exe "$SRC/work.cs"
train() { mono work.exe; }
work() { mono work.exe faults; }
judge "$ROOT/usr/bin/mono-sgen"
