/* With an argument, makes errors for AddressSanitizer to report. */
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv) {
  static jmp_buf again;
  char *block = malloc(8);
  if (!setjmp(again))
    longjmp(again, 1);
  if (vfork() == 0)
    _exit(0);
  memset(block, 1, 7 + argc);
  free(block);
  if (argc > 1)
    block[0] = 1;
  puts("done");
}
