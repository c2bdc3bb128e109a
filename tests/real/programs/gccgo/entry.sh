#!/usr/bin/env bash
# Go compiled by GCC, with split stacks, and recovery from a panic that compares return addresses.
# shellcheck source=tests/real/lib.sh
source "$(dirname "$0")/../../lib.sh"

debian gccgo-12 libgo21
printf 'package main\nfunc main( ){for i:=0;i<3;i++{println(i)}}\n' >good.go
# The parser gives up by panicking after ten errors, and recovers.
{ echo 'package main' && for _ in {1..20}; do echo 'func ) {}'; done; } >broken.go
format() { launch "$ROOT/usr/bin/x86_64-linux-gnu-gofmt-12" "$@" 2>&1; }
train() { format good.go; }
work() {
  GOGC=1 format -r 'println(a) -> print(a, a)' good.go
  format broken.go || (($? == 2))
}
judge "$ROOT/usr/bin/x86_64-linux-gnu-gofmt-12" "$ROOT/usr/lib/x86_64-linux-gnu/libgo.so.21"
