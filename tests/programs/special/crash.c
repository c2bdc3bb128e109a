// Prints the return addresses of a few calls, as a crash handler would, less the address that the file is loaded at.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <execinfo.h>
#include <stdio.h>
#include <stdlib.h>

volatile int sink;

static int by_value(const void *a, const void *b);

__attribute__((noipa)) void report(void) {
  void *frames[32];
  Dl_info own, other;
  dladdr((void *)&sink, &own);
  for (int i = 0, count = backtrace(frames, 32); i < count; i++)
    if (dladdr(frames[i], &other) && other.dli_fbase == own.dli_fbase)
      fprintf(stderr, "%#lx\n", (unsigned long)((char *)frames[i] - (char *)own.dli_fbase));
}

static int by_value(const void *a, const void *b) {
  if (*(const int *)a + *(const int *)b == 1999) report();  // compare
  return *(const int *)a - *(const int *)b;
}

__attribute__((noipa)) void sort(int step) {
  int pair[] = {step + 1, step};
  qsort(pair, 2, sizeof *pair, by_value);  // sort
  sink += pair[0];
}

void (*volatile action)(int) = sort;

__attribute__((noipa)) int leaf(int step) {
  if (__builtin_expect(step == 500, 0)) {
    report();  // leaf
    sink++;
  }
  return step * 3;
}

int main(void) {
  for (int step = 0; step < 1000; step++) {
    action(step);  // action
    sink += leaf(step);
  }
  puts("done");
}
