/* Counts the frames of a recursion in two ways. With an argument, also from a signal handler, and then resumes main. */
#define UNW_LOCAL_ONLY
#include <libunwind.h>
#include <signal.h>
#include <stdio.h>

enum { DEPTH = 5 };

static void count_frames(int signal) {
  unw_context_t context;
  unw_cursor_t cursor;
  void *frames[64];
  int steps = 0;
  unw_getcontext(&context);
  unw_init_local(&cursor, &context);
  while (unw_step(&cursor) > 0)
    steps++;
  printf("%d steps, %d frames\n", steps, unw_backtrace(frames, 64));
}

__attribute__((noinline, noipa)) static void recurse(int depth, int all) {
  if (depth > 0) {
    recurse(depth - 1, all);
    puts("returned");
    return;
  }
  count_frames(0);
  if (all) {
    raise(SIGUSR1);
    unw_context_t context;
    unw_cursor_t cursor;
    unw_getcontext(&context);
    unw_init_local(&cursor, &context);
    for (int i = 0; i <= DEPTH; i++)
      unw_step(&cursor);
    unw_resume(&cursor);
  }
}

int main(int argc, char **argv) {
  signal(SIGUSR1, count_frames);
  recurse(DEPTH, argc > 1);
  puts("done");
}
