// A `-pg` build. Its start-up code hands the bounds of the text to the profiler, which drops every call from outside them.
//
//@ arches: x86_64
//@ flags: -pg
//@ pinned: step between two addresses
//@ pinned: main between two addresses
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

extern void _mcleanup(void);

__attribute__((noinline)) int step(int n) { return n & 1 ? 3 * n + 1 : n / 2; }

int main(void) {
  int steps = 0;
  for (volatile int n = 27; n > 1; steps++)
    n = step(n);
  // The file has a record for each arc of the call graph.
  _mcleanup();
  struct stat written;
  printf("%d %ld\n", steps, stat("gmon.out", &written) ? -1 : (long)written.st_size);
}
