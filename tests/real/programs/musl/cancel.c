/* With an argument, cancels a thread that is blocked in a system call. */
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

static void *block(void *unused) {
  int ends[2];
  char byte;
  /* The kernel restarts this read after a signal, so only the handler's test of the program counter can end it. */
  if (pipe(ends) == 0)
    read(ends[0], &byte, 1);
  return NULL;
}

int main(int argc, char **argv) {
  printf("%.9Lf\n", expl(argc));
  usleep(1);
  if (argc == 1)
    return 0;
  pthread_t thread;
  void *result;
  pthread_create(&thread, NULL, block, NULL);
  usleep(50000);
  pthread_cancel(thread);
  pthread_join(thread, &result);
  printf("cancelled: %d\n", result == PTHREAD_CANCELED);
}
