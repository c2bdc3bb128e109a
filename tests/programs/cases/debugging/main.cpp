// Hot, cold and inlined code with variables of every kind. Each marked call prints its own last byte to stderr.
//@ build: $CXX -O2 -g $SRC/main.cpp $SRC/other.cpp -o prog -Wl,--emit-relocs
//@ optimize: -update-debug-sections
//@ instrument: -update-debug-sections
//@ hot: main process
#include <cstdio>

#include "shared.h"

static inline __attribute__((always_inline)) int inner(int value) {
  int doubled = value * 2;
  if (value > 500) here(doubled);
  return doubled + 1;
}

static inline __attribute__((always_inline)) int outer(Pair pair) {
  int sum = inner(pair.left) + pair.right;
  here(sum);
  return sum;
}

extern "C" __attribute__((noinline)) int process(int limit, const char *label) {
  int total = 0;
  for (int step = 0; step < limit; step++) {
    if (step == 700) {
      int scaled = total * 3;
      here(scaled);  // cold line
      total = outer(Pair{step, scaled}) + label[0];
    }
    total += leaf(step);
    if (step == 5) total += outer(Pair{step, total});
  }
  here(total);  // hot line
  return total + label[1] + limit;
}

int main(int argc, char **) {
  printf("%d\n", process(argc > 1 ? 100 : 800, "label") + swapped(Pair{argc, 2}).left);
}
