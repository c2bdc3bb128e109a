// Sampling profilers and crash handlers unwind from any instruction. The program single-steps itself and unwinds at
// each step, so added code needs exact frame information too.
//
//@ arches: x86_64
//@ flags: -Wl,-z,now
//@ hot: walk leaf

#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <unwind.h>

static volatile int active, steps, lost;
static void *volatile anchor;
static sigjmp_buf gave_up;

static _Unwind_Reason_Code visit(struct _Unwind_Context *context, void *found) {
    if ((void *)_Unwind_GetIP(context) != anchor)
        return _URC_NO_REASON;
    *(volatile int *)found = 1;
    return _URC_END_OF_STACK;
}

static void on_fault(int signal) { siglongjmp(gave_up, 1); }

static void on_step(int signal) {
    volatile int found = 0;
    if (!active)
        return;
    if (!sigsetjmp(gave_up, 1))
        _Unwind_Backtrace(visit, (void *)&found);
    steps++;
    lost += !found;
}

__attribute__((noipa)) long leaf(long x) {
    if (x % 3 == 0)
        return x / 3;
    return x > 20 ? x - 20 : x * x;
}

__attribute__((noipa)) long walk(long n, long rare) {
    if (n < 2)
        return n;
    long a = leaf(n), b = leaf(a + n);
    if (rare && n % 2)
        return leaf(a * b) + walk(n - 2, rare) * a + b;
    return walk(n - 1, rare) * 3 + a * b;
}

__attribute__((noipa)) long traced(long rare) {
    anchor = __builtin_return_address(0);
    __builtin_ia32_writeeflags_u64(__builtin_ia32_readeflags_u64() | 0x100);
    active = 1;
    long result = walk(9, rare);
    active = 0;
    __builtin_ia32_writeeflags_u64(__builtin_ia32_readeflags_u64() & ~0x100ull);
    return result;
}

int main(int argc, char **argv) {
    signal(SIGTRAP, on_step);
    signal(SIGSEGV, on_fault);
    long result = traced(argc == 1);
    printf("%ld, stepped: %s, stacks lost: %d\n", result, steps > 100 ? "yes" : "no", lost);
}
