#!/usr/bin/env bash
# Threaded code that stores label addresses, fibers, continuations, and stack overflow caught as a signal.
# shellcheck source=tests/real/lib.sh
source "$(dirname "$0")/../../lib.sh"

debian ruby3.1 libruby3.1 libgmp10
ruby() { launch "$ROOT/usr/bin/ruby3.1" --disable-gems -I"$ROOT/usr/lib/x86_64-linux-gnu/ruby/3.1.0" "$@"; }
train() { ruby -e 'p (1..10000).map { _1.to_s }.sort.last'; }
work() {
  ruby "$SRC/work.rb"
  ruby --yjit --yjit-exec-mem-size=8 "$SRC/work.rb"
}
judge "$ROOT/usr/lib/x86_64-linux-gnu/libruby-3.1.so.3.1"
