#!/usr/bin/env bash
# Stripped cgo programs from a Go that is too old to be supported, whose runtime finds frames by program counter.
# shellcheck source=tests/real/lib.sh
source "$(dirname "$0")/../../lib.sh"

debian containerd runc libseccomp2
# Only commands that print and exit are used. A low GOGC makes the collector walk the stacks.
train() {
  launch "$ROOT/usr/bin/containerd" --version
  launch "$ROOT/usr/sbin/runc" --version
}
work() {
  export GOGC=1
  rm -f config.json
  launch "$ROOT/usr/bin/containerd" config default
  launch "$ROOT/usr/sbin/runc" spec
  cat config.json
}
judge --may-stay "$ROOT/usr/bin/containerd" "$ROOT/usr/sbin/runc"
