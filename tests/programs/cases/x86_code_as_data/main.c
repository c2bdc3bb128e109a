// Code that the program copies, or finds by offsets from a label.
//
//@ arches: x86_64
//@ build: $CC -O2 $MAIN $SRC/code.s -o prog
//@ hot: main first second third
//@ pinned: builtin_twice follows a label
//@ pinned: trampolines no unwind information
//@ pinned: managed inside an object symbol
//@ pinned: inline_argument reads what follows the call
#include <stdio.h>
#include <sys/mman.h>

extern const char blob[], trampolines[];
extern const unsigned blob_size, blob_entry;
extern const unsigned long snapshot[];
long first(long), second(long), third(long), inline_argument(void);
typedef long function(long);

__attribute__((noipa)) const char *copy(const volatile char *code, unsigned long size) {
  char *page = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  while (size--)
    page[size] = code[size];
  return page;
}

__attribute__((noipa)) long run_blob(void) { return ((function *)(copy(blob, blob_size) + blob_entry))(5); }
__attribute__((noipa)) long run_trampoline(void) { return ((function *)copy(trampolines, 24))(0); }
__attribute__((noipa)) int is_in(const unsigned long *object) {
  return ((function *)((char *)object + object[1]))(0) - (unsigned long)object < object[0];
}

int main(void) {
  printf("%ld %ld %d %ld\n", run_blob(), run_trampoline(), is_in(snapshot), inline_argument());
  printf("%ld\n", first(second(third(0))));
}
