#!/usr/bin/env bash
# A tracing JIT that looks its runtime's functions up by address, and greenlets that copy the C stack.
# shellcheck source=tests/real/lib.sh
source "$(dirname "$0")/../../lib.sh"

debian pypy3 pypy3-lib libffi8 libexpat1
train() { launch "$ROOT/usr/bin/pypy3" -S -c 'print(sum(i % 7 for i in range(100000)))'; }
work() {
  launch "$ROOT/usr/bin/pypy3" -S - <<'END'
import _continuation, gc
table = {}
for i in range(100000):
    table[str(i % 500)] = [i, i * 0.5] if i % 97 else None
gc.collect()
print(len(table), table["7"], 3 ** 100)
def count(other):
    for i in range(3):
        other.switch(i)
counter = _continuation.continulet(count)
print([counter.switch() for _ in range(3)])
def deep():
    return 1 + deep()
try:
    deep()
except RecursionError:
    print("too deep")
END
}
judge "$ROOT"/usr/lib/x86_64-linux-gnu/libpypy3*-c.so
