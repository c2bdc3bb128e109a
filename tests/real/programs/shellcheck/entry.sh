#!/usr/bin/env bash
# GHC's code has an information table just before each entry and each return address.
# shellcheck source=tests/real/lib.sh
source "$(dirname "$0")/../../lib.sh"

conda shellcheck=0.10.0
cat >faulty.sh <<'END'
#!/bin/sh
for f in $(ls *.txt); do [ $f == x ] && echo "$((1 / 2 * 3))" $unset; done
END
train() { "$ROOT/bin/shellcheck" --version; }
work() {
  "$ROOT/bin/shellcheck" --format=json faulty.sh || (($? == 1))
}
judge "$ROOT/bin/shellcheck"
