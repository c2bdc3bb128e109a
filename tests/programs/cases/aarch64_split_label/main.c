// A signal handler takes two inner labels by `adrp` and `add` instructions that lie apart, and in the wrong order.
// A table of constants beside it reads as instructions that refer to `main`, which must not pin that.
//
//@ arches: aarch64
//@ build: $CC -O2 $MAIN $SRC/code.s -o prog
//@ hot: main
//@ pinned: peek reference to one of its instructions
#include "../../special/faults.h"

long peek(const long *), resume_from(long);

static void on_fault(int signal, siginfo_t *info, void *context) {
  PC(context) = resume_from(PC(context));
  if (!PC(context))
    _exit(UNRECOGNISED);
}

int main(void) {
  static long value = 7;
  handle_faults(on_fault);
  printf("%ld %ld\n", peek(&value), peek(BAD_POINTER));
}
