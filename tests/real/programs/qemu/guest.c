/* With an argument, takes a fault in translated code, and a signal during a system call that the kernel restarts. */
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static sigjmp_buf recovery;
static int ends[2];

static void recover(int signal) { siglongjmp(recovery, 1); }
static void wake(int signal) { write(ends[1], "x", 1); }

int main(int argc, char **argv) {
  printf("%.6f\n", argc / 7.0);
  if (argc == 1)
    return 0;

  signal(SIGSEGV, recover);
  if (!sigsetjmp(recovery, 1))
    *(volatile int *)64 = 1;
  puts("recovered");

  /* Only the handler can end this read, so qemu must notice that the signal came during its system call. */
  char byte;
  pipe(ends);
  signal(SIGALRM, wake);
  ualarm(50000, 0);
  printf("read %zd\n", read(ends[0], &byte, 1));
}
