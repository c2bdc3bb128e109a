// A table pairs a function with an empty one that follows it, to give its size, and the program runs a copy.
//
//@ flags: -fasynchronous-unwind-tables -fno-toplevel-reorder -fno-reorder-functions
//@ hot: main
//@ pinned: template between two addresses
#include <stdio.h>
#include <sys/mman.h>

__attribute__((noipa)) static int template(int n) {
  int sum = 0;
  for (int i = 0; i < n; i++) {
    sum = i & 1 ? sum + i * 3 : sum ^ i;
    __asm__ volatile("" : "+r"(sum));
  }
  return sum;
}
__attribute__((noipa)) static void template_end(void) {}

struct { const char *start, *end; } templates[] = {{0, 0}, {(char *)template, (char *)template_end}, {0, 0}};

__attribute__((noipa)) void *copy(int index) {
  char *page = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), *to = page;
  for (const volatile char *from = templates[index].start; from < templates[index].end;)
    *to++ = *from++;
  __builtin___clear_cache(page, to);
  return page;
}

int main(void) { printf("%d %d\n", ((int (*)(int))copy(1))(100), template(100)); }
