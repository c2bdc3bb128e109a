// backtrace() from cold code under frames of several shapes, setjmp that returns twice into a cold block, and
// coroutines on their own small stacks.
//
//@ flags: -fasynchronous-unwind-tables
//@ hot: main dig protect producer

#include <execinfo.h>
#include <setjmp.h>
#include <stdio.h>
#include <string.h>
#include <ucontext.h>

static jmp_buf escape;
static ucontext_t consumer_context, producer_context;
static long produced;

__attribute__((noipa, noreturn)) void bail(void) {
    void *frames[64];
    longjmp(escape, backtrace(frames, 64));
}

__attribute__((noipa)) long dig(int depth, int fail) {
    if (depth == 0 && !fail)
        return 1;
    char scratch[depth * 24 + 8];
    memset(scratch, depth, sizeof scratch);
    __asm__ volatile("" : : "r"(scratch) : "memory");
    if (depth == 0)
        bail();
    return (fail ? dig(depth - 1, fail) * 5 : dig(depth - 1, 0)) + scratch[depth];
}

__attribute__((noipa)) long protect(int depth, int fail) {
    volatile long progress = depth;
    int frames = setjmp(escape);
    if (frames) {
        printf("depth %d: %d frames, progress %ld\n", depth, frames, progress);
        return -1;
    }
    progress += 100;
    return dig(depth, fail);
}

void producer(int rare) {
    for (long i = 0;; i++) {
        produced = protect(i % 5, 0);
        if (rare && i % 9 == 0) {
            produced *= 1000;
            swapcontext(&producer_context, &consumer_context);
        }
        swapcontext(&producer_context, &consumer_context);
    }
}

int main(int argc, char **argv) {
    static char stack[16384];
    long sum = 0;
    getcontext(&producer_context);
    producer_context.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    makecontext(&producer_context, (void (*)(void))producer, 1, argc == 1);
    for (int i = 0; i < 200; i++) {
        swapcontext(&consumer_context, &producer_context);
        sum += produced + protect(i % 7, argc == 1 && i % 40 == 0);
    }
    printf("%ld\n", sum);
}
