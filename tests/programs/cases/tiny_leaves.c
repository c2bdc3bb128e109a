// Without static relocations a pointer keeps the old entry, and a jump from there would cost a tiny leaf more than it
// could gain.
//
//@ build: $CC -O2 -fasynchronous-unwind-tables $MAIN -o prog
//@ hot: main larger
//@ pinned: tiny tiny leaf
#include <stdio.h>

int tiny(int x) { return x + 1; }
int larger(int x) {
  while (x > 9)
    x = x % 10 + x / 10;
  return x;
}
int (*volatile functions[])(int) = {tiny, larger};

int main(void) {
  int sum = 0;
  for (int i = 0; i < 100; i++)
    sum += functions[i % 2](i * i);
  printf("%d\n", sum);
}
