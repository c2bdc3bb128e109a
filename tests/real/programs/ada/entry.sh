#!/usr/bin/env bash
# GNAT has its own personality routine and exception machinery, in a shared runtime.
# shellcheck source=tests/real/lib.sh
source "$(dirname "$0")/../../lib.sh"

debian gprbuild libgnat-12 libgnatprj10 libxmlada-{dom8,input7,sax7,schema7,unicode7}
echo 'project Good is for Languages use (); for Source_Dirs use (); end Good;' >good.gpr
echo 'project Broken is for Languages use (; end Other;' >broken.gpr
echo '<gprconfig><compiler_description></gprconfig>' >broken.xml
train() { launch "$ROOT/usr/bin/gprbuild" --version; }
work() {
  launch "$ROOT/usr/bin/gprbuild" -P broken.gpr 2>&1 || echo "status $?"
  launch "$ROOT/usr/bin/gprbuild" --db- --db . -P good.gpr 2>&1 || echo "status $?"
}
judge "$ROOT/usr/bin/gprbuild" "$ROOT/usr/lib/x86_64-linux-gnu/libgnat-12.so"
