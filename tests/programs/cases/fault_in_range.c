// Signal handlers test whether the program counter lies in some code. One range has a label at its end, as .NET's write
// barrier does; one runs from a function to a later one; and one has only a start and a length.
//
//@ flags: -fasynchronous-unwind-tables -fno-toplevel-reorder -fno-reorder-functions
//@ hot: main
//@ pinned: labelled between two addresses
//@ pinned: enclosed between two addresses
//@ pinned: measured label whose address
#include "../special/faults.h"

#define STORE(name)                                                                                                    \
  __attribute__((noipa)) void name(volatile long *to, long value) {                                                    \
    while (value > 1)                                                                                                  \
      *to = value = value % 2 ? 3 * value + 1 : value / 2;                                                             \
  }

static sigjmp_buf recovery;
extern char labelled_end[] __attribute__((visibility("hidden")));
void labelled(volatile long *, long), first(volatile long *, long), enclosed(volatile long *, long),
    last(volatile long *, long), measured(volatile long *, long);
static char *volatile range[] = {(char *)labelled, labelled_end};

__attribute__((noipa)) static int is_enclosed(char *pc) { return pc >= (char *)first && pc < (char *)last; }
__attribute__((noipa)) static int is_measured(char *pc) { return (unsigned long)(pc - (char *)measured) < 64; }

static void on_fault(int signal, siginfo_t *info, void *context) {
  char *pc = (char *)PC(context);
  if (!(pc >= range[0] && pc < range[1]) && !is_enclosed(pc) && !is_measured(pc))
    _exit(UNRECOGNISED);
  siglongjmp(recovery, 1);
}

int main(void) {
  static long slot;
  handle_faults(on_fault);
  first(&slot, 9), last(&slot, 9);
  if (!sigsetjmp(recovery, 1))
    labelled(BAD_POINTER, 7);
  if (!sigsetjmp(recovery, 1))
    enclosed(BAD_POINTER, 7);
  if (!sigsetjmp(recovery, 1))
    measured(BAD_POINTER, 7);
  printf("%ld\n", slot);
}

STORE(labelled)
__asm__(".text\nlabelled_end: nop\nnop\nnop\nnop\n.balign 16");
STORE(first)
STORE(enclosed)
STORE(last)
STORE(measured)
