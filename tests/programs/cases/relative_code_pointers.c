// Data holds 32-bit distances to code: from each slot to a function, and from a fault table to one instruction and its
// recovery label.
//
//@ hot: main first second

#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#if defined __x86_64__
#define LOAD "mov (%1), %0"
#define PC(context) (context)->uc_mcontext.gregs[REG_RIP]
#elif defined __aarch64__
#define LOAD "ldr %0, [%1]"
#define PC(context) (context)->uc_mcontext.pc
#else
#define LOAD "ld %0, 0(%1)"
#define PC(context) (context)->uc_mcontext.__gregs[0]
#endif

extern const int methods[2], __start_fixups[], __stop_fixups[];
__asm__(".pushsection .rodata\n.balign 4\nmethods: .4byte first - ., second - .\n.popsection");

static char *resolve(const int *slot) { return (char *)slot + *slot; }

long first(long x) { return x & 1 ? x * 7 : x + 2; }
long second(long x) { return x % 3 ? x - 9 : x / 3; }

__attribute__((noipa)) long peek(const long *address, long scale) {
    long value;
    if (scale > 400)
        scale /= 7;
    __asm__ goto("1: " LOAD "\n.pushsection fixups, \"a\"\n.balign 4\n.4byte 1b - ., %l[faulted] - .\n.popsection"
                 : "=r"(value) : "r"(address) : "memory" : faulted);
    return value * scale;
faulted:
    return -scale;
}

static void on_fault(int signal, siginfo_t *info, void *opaque) {
    ucontext_t *context = opaque;
    for (const int *fixup = __start_fixups; fixup < __stop_fixups; fixup += 2) {
        if (resolve(fixup) == (char *)PC(context)) {
            PC(context) = (long)resolve(fixup + 1);
            return;
        }
    }
    _exit(70);
}

int main(int argc, char **argv) {
    long sum = 0, *guard = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, NULL);
    for (long i = 0; i < 500; i++) {
        sum += ((long (*)(long))resolve(&methods[i & 1]))(i);
        sum += peek(argc == 1 && i % 50 == 0 ? guard : &i, i);
    }
    printf("%ld %d\n", sum, resolve(&methods[1]) == (char *)second);
}
