// Counts in the way that its argument names, and prints how many times `step` has been called.
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define OPAQUE __attribute__((noipa))

// An emulator is far slower, and needs fewer calls to interleave them.
#ifdef __x86_64__
#define CALLS 300000
#else
#define CALLS 6000
#endif

static atomic_long *total;

OPAQUE long left(long x) { return x + 1; }
OPAQUE long right(long x) { return x + 3; }
static long (*volatile const sides[])(long) = {left, right};

OPAQUE long step(long x, long i) { return sides[i % 2](x) ^ 5; }

OPAQUE void work(long calls) {
    long x = 0;
    for (long i = 0; i < calls; i++)
        x = step(x, i);
    *total += calls;
}

OPAQUE void rbolt_write_counts(void) {}
OPAQUE void rbolt_clear_counts(void) {}

static pthread_barrier_t together;

static void *work_together(void *calls) {
    pthread_barrier_wait(&together);
    work((long)calls);
    return NULL;
}

static void threads(int count, long calls) {
    static pthread_t all[1100];
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 1 << 18);
    pthread_barrier_init(&together, NULL, count);
    for (int i = 0; i < count; i++)
        if (pthread_create(&all[i], &small, work_together, (void *)calls))
            abort();
    for (int i = 0; i < count; i++)
        pthread_join(all[i], NULL);
}

// Each returns to its caller in two processes, with no instrumented code on the way.
OPAQUE pid_t fork_by_tail_call(void) { return fork(); }
OPAQUE pid_t fork_by_two_tail_calls(void) { return fork_by_tail_call(); }
static pid_t (*volatile const forks[])(void) = {fork, fork_by_tail_call, fork_by_two_tail_calls};
OPAQUE pid_t fork_by_indirect_tail_call(void) { return forks[0](); }

static void fork_in_every_way(void) {
    for (int way = 0; way < 6; way++) {
        // A cached target takes another path than a new one.
        for (int again = 0; again < 2; again++) {
            pid_t child = way < 3    ? forks[way]()
                          : way == 3 ? fork()
                          : way == 4 ? fork_by_two_tail_calls()
                                     : fork_by_indirect_tail_call();
            work(4 * CALLS);
            if (child == 0)
                _exit(0);
            wait(NULL);
        }
    }
}

static atomic_int signals;

static void on_signal(int number) {
    work(2);
    signals++;
}

static void storm(void) {
    signal(SIGALRM, on_signal);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, NULL);
    while (signals < 500)
        threads(2, 10 * CALLS);
    signal(SIGALRM, SIG_IGN);
}

#ifdef RAW_THREADS
static atomic_int is_done;

static int work_with_the_same_thread_pointer(void *unused) {
    work(30 * CALLS);
    is_done = 1;
    return 0;
}

static void raw_thread(void) {
    static _Alignas(16) char stack[1 << 16];
    int flags = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD | CLONE_SYSVSEM;
    if (clone(work_with_the_same_thread_pointer, stack + sizeof stack, flags, NULL) < 0)
        abort();
    work(30 * CALLS);
    while (!is_done)
        sched_yield();
    usleep(10000);
}
#endif

int main(int argc, char **argv) {
    const char *how = argc > 1 ? argv[1] : "";
    total = mmap(NULL, sizeof *total, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    work(2);
    if (!strcmp(how, "threads") || !strcmp(how, "kill"))
        threads(64, CALLS);
    if (!strcmp(how, "too-many-threads"))
        threads(1100, CALLS / 10);
    for (int i = 0; i < 1500 && !strcmp(how, "short-threads"); i++)
        threads(1, 2);
    if (!strcmp(how, "forks"))
        fork_in_every_way();
    if (!strcmp(how, "signals"))
        storm();
#ifdef RAW_THREADS
    if (!strcmp(how, "raw-thread"))
        raw_thread();
#endif
    if (!strcmp(how, "warm-up")) {
        threads(4, CALLS);
        rbolt_clear_counts();
        *total = 0;
        threads(3, 1000);
        rbolt_write_counts();
    }
    printf("%ld\n", *total);
    fflush(stdout);
    if (!strcmp(how, "kill") || !strcmp(how, "warm-up"))
        raise(SIGKILL);
    return 0;
}
