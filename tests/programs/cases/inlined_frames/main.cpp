// Calls that can be inlined, in every kind of scope. With two arguments, it crashes in a callee.
//@ build: $CXX -O2 -g $SRC/main.cpp $SRC/leaves.cpp -o prog -Wl,--emit-relocs
//@ optimize: -update-debug-sections -inline-all
//@ hot: main
#include <cstdio>

#include "leaves.h"

static volatile int rounds = 3;

static inline __attribute__((always_inline)) int helper(const shapes::Table *table, int index) {
  int found = table->fetch(index);
  return found * 3;
}

namespace work {
__attribute__((noinline)) int total(const shapes::Table *table, int limit) {
  auto report = [](int value) __attribute__((noinline)) { printf("%d\n", value); };
  int sum = 0;
  for (int step = 0; step < limit; step++) {
    sum += helper(table, step);
    sum += mix(sum, step);
    report(sum);
  }
  return sum + limit + table->size;
}
}  // namespace work

int main(int argc, char **) {
  int cells[] = {11, 22, 33, 44};
  shapes::Table table = {argc > 2 ? nullptr : cells, 4};
  printf("%d\n", work::total(&table, rounds));
}
