/* Formats a number and walks the stack. With an argument, also uses the C library's other ways to transfer control. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <execinfo.h>
#include <math.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

static sigjmp_buf recovery;
static ucontext_t caller, coroutine;

static void print_depth(int signal) {
  void *frames[32];
  printf("%d frames\n", backtrace(frames, 32));
}

static void recover(int signal) {
  print_depth(signal);
  siglongjmp(recovery, 1);
}

static void say(void *text) { puts(text); }

static void *wait_to_be_cancelled(void *unused) {
  pthread_cleanup_push(say, "cleaned up");
  for (;;)
    pause();
  pthread_cleanup_pop(0);
}

static void yield_once(void) {
  puts("in a context");
  swapcontext(&coroutine, &caller);
  puts("resumed");
}

int main(int argc, char **argv) {
  printf("%.9f\n", sin(argc) + pow(argc, 0.3));
  print_depth(0);
  if (argc == 1)
    return 0;

  signal(SIGUSR1, print_depth);
  raise(SIGUSR1);

  /* A fault inside an assembly routine that an IFUNC chose. */
  signal(SIGSEGV, recover);
  const char *volatile unreadable = (char *)64;
  if (!sigsetjmp(recovery, 1))
    printf("%zu\n", strlen(unreadable));
  signal(SIGSEGV, SIG_DFL);

  pthread_t thread;
  void *result;
  pthread_create(&thread, NULL, wait_to_be_cancelled, NULL);
  usleep(20000);
  pthread_cancel(thread);
  pthread_join(thread, &result);
  printf("cancelled: %d\n", result == PTHREAD_CANCELED);

  static char stack[1 << 16];
  getcontext(&coroutine);
  coroutine.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
  coroutine.uc_link = &caller;
  makecontext(&coroutine, yield_once, 0);
  swapcontext(&caller, &coroutine);
  swapcontext(&caller, &coroutine);

  /* dlopen and dlsym look at their return address, to learn which object called them. */
  printf("loaded: %d, next: %d\n", dlopen("libresolv.so.2", RTLD_LAZY) != NULL, dlsym(RTLD_NEXT, "puts") == puts);

  int status;
  if (vfork() == 0)
    _exit(7);
  wait(&status);
  printf("child: %d\n", WEXITSTATUS(status));
}
