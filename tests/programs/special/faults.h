// What the cases about faults share: a handler's view of the program counter, and a load that may fault.
#define _GNU_SOURCE
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <ucontext.h>
#include <unistd.h>

#if defined __x86_64__
#define LOAD "mov (%1), %0"
#define PC(context) (((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP])
#elif defined __aarch64__
#define LOAD "ldr %0, [%1]"
#define PC(context) (((ucontext_t *)context)->uc_mcontext.pc)
#else
#define LOAD "ld %0, 0(%1)"
#define PC(context) (((ucontext_t *)context)->uc_mcontext.__gregs[0])
#endif

// The status with which a handler gives up on a fault that it does not recognise.
#define UNRECOGNISED 77
#define BAD_POINTER ((long *)8)

static void handle_faults(void (*handler)(int, siginfo_t *, void *)) {
  sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = handler, .sa_flags = SA_SIGINFO}, NULL);
}
