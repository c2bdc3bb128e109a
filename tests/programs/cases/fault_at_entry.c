// A signal handler compares the program counter with a function's entry, as HotSpot's does for SafeFetch.
//
//@ flags: -fasynchronous-unwind-tables
//@ hot: main
//@ pinned: fetch may recognise its first instruction
#include "../special/faults.h"

static sigjmp_buf recovery;

__attribute__((noipa)) long fetch(const long *address) {
  long value;
  __asm__ volatile(LOAD : "=r"(value) : "r"(address));
  for (int i = 0; value > 3; i++)
    value = value / 3 + (i & 1);
  return value;
}

static void on_fault(int signal, siginfo_t *info, void *context) {
  if (PC(context) != (long)fetch)
    _exit(UNRECOGNISED);
  siglongjmp(recovery, 1);
}

int main(void) {
  static long value = 1000;
  handle_faults(on_fault);
  printf("%ld\n", fetch(&value));
  printf("%ld\n", sigsetjmp(recovery, 1) ? -1 : fetch(BAD_POINTER));
}
