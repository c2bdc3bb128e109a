// Uses the GS segment in the way that its argument names, and prints how many times `step` has been called.
// With -DLIBRARY it is the library that sets the base out of the program's sight.
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define OPAQUE __attribute__((noipa))

#ifdef LIBRARY

OPAQUE static long library_step(long x) { return x % 3 ? x * 7 + 1 : x / 3; }

long library_work(long x) { return library_step(x) + 1; }

void set_base(void *base) { syscall(SYS_arch_prctl, ARCH_SET_GS, base); }

void set_base_and_jump(void *base, void (*next)(void)) {
    set_base(base);
    next();
}

#else

long library_work(long);
void set_base(void *);
void set_base_and_jump(void *, void (*)(void));

static _Atomic long total;

OPAQUE long step(long x) { return library_work(x) ^ 5; }

OPAQUE void work(void) {
    long x = 0;
    for (long i = 0; i < 1000000; i++)
        x = step(x + i);
    total += 1000000;
}

static void *work_in_thread(void *unused) {
    work();
    return NULL;
}

OPAQUE void set_base_by_tail_call(void *base) { set_base(base); }

int main(int argc, char **argv) {
    const char *how = argc > 1 ? argv[1] : "";
    // This lies just below the runtime's own mappings, where a base is most easily taken for the runtime's.
    long *base = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), seen = 42;
    *base = 42;
    work();
    pthread_t other;
    pthread_create(&other, NULL, work_in_thread, NULL);
    if (!strcmp(how, "call"))
        set_base(base);
    if (!strcmp(how, "tail-call"))
        set_base_by_tail_call(base);
    if (!strcmp(how, "callback"))
        set_base_and_jump(base, work);
    if (!strcmp(how, "system-call")) {
        long result = SYS_arch_prctl;
        __asm__ volatile("syscall" : "+a"(result) : "D"(ARCH_SET_GS), "S"(base) : "rcx", "r11", "memory");
    }
#ifdef INSTRUCTION
    if (!strcmp(how, "instruction"))
        __asm__ volatile("wrgsbase %0" ::"r"(base));
#endif
    work();
    pthread_join(other, NULL);
    if (*how)
        __asm__ volatile("mov %%gs:0, %0" : "=r"(seen));
    printf("%ld\n", total);
    return seen != 42;
}

#endif
