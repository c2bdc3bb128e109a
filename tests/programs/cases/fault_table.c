// A fault table in ordinary data lists a load and where to go on if it faults. One of the functions has computed gotos
// too, so stored addresses of its instructions are no surprise. The table holds addresses, or else distances.
//
//@ flags: -fasynchronous-unwind-tables
//@ hot: main
//@ pinned: peek reference to one of its instructions
//@ pinned: interpret reference to one of its instructions
#include "../special/faults.h"

#ifdef DISTANCES
typedef int entry;
#define SECTION ".rodata.faults, \"a\""
#define ROW ".4byte 1b - ., %l[faulted] - ."
#define ADDRESS(entry) ((long)&(entry) + (entry))
#else
typedef long entry;
#define SECTION ".data.faults, \"aw\""
#define ROW ".8byte 1b, %l[faulted]"
#define ADDRESS(entry) (entry)
#endif

#ifdef UNALIGNED
#define MISALIGNMENT ".4byte 0\n"
#else
#define MISALIGNMENT ""
#endif

#define GUARDED_LOAD(value, address)                                                                                   \
  __asm__ goto("1: " LOAD "\n.pushsection " SECTION "\n" ROW "\n.popsection" : "=r"(value) : "r"(address) : "memory" : faulted)

__asm__(".pushsection " SECTION "\n.balign 8\n" MISALIGNMENT "faults:\n.popsection");
extern const entry faults[] __attribute__((visibility("hidden")));
static volatile int rows = 2;

__attribute__((noipa)) long peek(const long *address, long scale) {
  long value;
  if (scale > 400)
    scale /= 7;
  GUARDED_LOAD(value, address);
  return value * scale;
faulted:
  return -scale;
}

__attribute__((noipa)) long interpret(const char *program, const long *address) {
  static void *const operations[] = {&&stop, &&twice, &&load};
  long sum = 1, value;
  goto *operations[*program++ - '0'];
twice:
  sum *= 2;
  goto *operations[*program++ - '0'];
load:
  __asm__ volatile("" : "+r"(sum));
  sum += 3;
  __asm__ volatile("" : "+r"(sum));
  GUARDED_LOAD(value, address);
  sum += value;
  goto *operations[*program++ - '0'];
faulted:
  return -sum;
stop:
  return sum;
}

static void on_fault(int signal, siginfo_t *info, void *context) {
  for (int row = 0; row < rows; row++) {
    if (ADDRESS(faults[2 * row]) == PC(context)) {
      PC(context) = ADDRESS(faults[2 * row + 1]);
      return;
    }
  }
  _exit(UNRECOGNISED);
}

int main(void) {
  handle_faults(on_fault);
  long sum = 0;
  for (long i = 0; i < 500; i++)
    sum += peek(i % 50 ? &i : BAD_POINTER, i) + interpret("12120", i % 70 ? &i : BAD_POINTER);
  printf("%ld\n", sum);
}
