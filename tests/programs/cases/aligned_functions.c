// A dispatch table keeps tags in the low bits of pointers to aligned functions, and another function finds its own entry
// by rounding a return address down.
//
//@ hot: main increment triple flip wide rounding
#include <stdint.h>
#include <stdio.h>

#define HANDLER(alignment) __attribute__((noipa, aligned(alignment))) int

HANDLER(64) increment(int x) { return x + 1; }
HANDLER(64) triple(int x) { return x * 3; }
HANDLER(64) flip(int x) { return x ^ 9; }
HANDLER(4096) wide(int x) { return x - 7; }
HANDLER(16384) vast(int x) { return x * x; }

__attribute__((noipa)) uintptr_t caller(void) { return (uintptr_t)__builtin_return_address(0); }
HANDLER(2048) rounding(void) { return caller() % 2048 < 512; }

int (*volatile handlers[])(int) = {increment, triple, flip, wide, vast};
const uintptr_t masks[] = {63, 63, 63, 4095, 16383};

int main(void) {
  long sum = 0;
  for (int i = 0; i < 1000; i++) {
    // The load address of a position-independent program may be aligned to no more than a page.
    uintptr_t mask = masks[i % 5] & 4095, word = (uintptr_t)handlers[i % 5] | (i * 37 & mask);
    sum += ((int (*)(int))(word & ~mask))(i) + (long)(word & mask);
  }
  printf("%ld %d\n", sum, rounding());
}
