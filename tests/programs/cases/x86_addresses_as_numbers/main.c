// Assembly whose addresses are more than places to go: a function's is the base of its data, and a signal handler
// knows a system call by its range, and a load by its address in a function that also has a switch.
//
//@ arches: x86_64
//@ build: $CC -O2 $MAIN $SRC/code.s -o prog -Wl,--emit-relocs
//@ hot: main
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

extern const char wait_begin[], wait_end[], wait_cancel[];
extern const long recovery[2];
int read_near_base(int), wait_for_signal(void), probe(const int *, unsigned);

static void recover(int signal, siginfo_t *info, void *context) {
    greg_t *pc = &((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
    if (signal == SIGSEGV && *pc == recovery[0])
        *pc = recovery[1];
    else if (signal == SIGUSR1 && *pc >= (long)wait_begin && *pc < (long)wait_end)
        *pc = (long)wait_cancel;
    else
        _exit(9);
}

int main(void) {
    struct sigaction action = {.sa_sigaction = recover, .sa_flags = SA_SIGINFO};
    sigaction(SIGSEGV, &action, NULL);
    sigaction(SIGUSR1, &action, NULL);
    printf("%d %d %d\n", read_near_base(0), wait_for_signal(), probe(NULL, 1));
}
