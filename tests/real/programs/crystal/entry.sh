#!/usr/bin/env bash
# Its personality routine rejects an exception table that has an LPStart field, and its fibers switch stacks.
# shellcheck source=tests/real/lib.sh
source "$(dirname "$0")/../../lib.sh"

debian crystal libevent-2.1-7 libgc1 libpcre3 libllvm14 libffi8 libedit2 libbsd0 libz3-4 libxml2 libicu72
# The compiler is itself a Crystal program. It raises and rescues an exception for each syntax error.
format() { launch "$ROOT/usr/bin/crystal" tool format --no-color - 2>&1; }
train() {
  format <<<'def twice( x ) x*2 end'
  format <<<'def broken(' || (($? == 1))
}
work() {
  format <"$ROOT/usr/lib/crystal/lib/array.cr"
  train
  format <<<'class A; def f; [1, {2 => "#{3 +}"}]; end; end' || (($? == 1))
}
judge "$ROOT/usr/bin/crystal"
