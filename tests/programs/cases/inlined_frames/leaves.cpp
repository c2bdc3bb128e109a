#include "leaves.h"

static volatile int rounds = 100;

static inline __attribute__((always_inline)) int load(const int *cell) {
  return *static_cast<const volatile int *>(cell);
}

__attribute__((noinline)) int shapes::Table::fetch(int index) const {
  if (index >= size) return rounds;
  int value = load(cells + index);
  return value + index;
}

extern "C" __attribute__((noinline)) int mix(int seed, int times) {
  while (times-- > 0) {
    seed = seed * 5 + rounds;
  }
  return seed & 1023;
}
