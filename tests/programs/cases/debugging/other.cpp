#include <cstdio>

#include "shared.h"

extern "C" char __ehdr_start[];
volatile int sink;

extern "C" __attribute__((noinline)) void here(int value) {
  sink = value;
  fprintf(stderr, "%#tx\n", static_cast<char *>(__builtin_return_address(0)) - 1 - __ehdr_start);
}

extern "C" __attribute__((noinline)) int leaf(int value) { return value * value % 7; }

Pair swapped(Pair pair) {
  here(pair.left);
  return Pair{pair.right, pair.left};
}
