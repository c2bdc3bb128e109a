#!/usr/bin/env bash
# A snapshot keeps its functions inside one exported object, and the runtime finds their frames by address.
# shellcheck source=tests/real/lib.sh
source "$(dirname "$0")/../../lib.sh"

conda --no-deps dart-sdk=3.12.1
prepare env HOME="$SCRATCH" "$ROOT/bin/dart" --suppress-analytics compile aot-snapshot "$SRC/work.dart" -o work.aot
train() { "$ROOT/bin/dartaotruntime" work.aot; }
work() { "$ROOT/bin/dartaotruntime" work.aot collect-and-throw; }
judge "$ROOT/bin/dartaotruntime" --may-stay work.aot
