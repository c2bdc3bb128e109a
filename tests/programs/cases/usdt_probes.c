// Static tracepoints are no-ops whose addresses sit in a note that is not loaded. Each must follow its code, hot or
// cold, and stay a no-op.
//
//@ flags: -fno-reorder-blocks-and-partition
//@ hot: main serve

#include <stdio.h>

/* A version 3 SystemTap note: probe, base and semaphore addresses, then three strings. */
#define PROBE(name)                                          \
    __asm__ volatile("1: nop\n"                              \
                     ".pushsection .note.stapsdt, \"\", %note\n" \
                     ".balign 4\n"                           \
                     ".4byte 8, 3f - 2f, 3\n"                \
                     ".asciz \"stapsdt\"\n"                  \
                     "2: .8byte 1b, probe_base, 0\n"         \
                     ".asciz \"shop\", \"" name "\", \"\"\n" \
                     "3: .balign 4\n"                        \
                     ".popsection")

__attribute__((section(".stapsdt.base"))) const char probe_base = 0;

__attribute__((noipa)) long refuse(long order) { return -order * 3; }

__attribute__((noipa)) long serve(long order, long limit) {
    if (order > limit) {
        long refund = refuse(order);
        PROBE("refused");
        return refund + refuse(limit);
    }
    PROBE("served");
    return order & 1 ? order * 5 : order + 2;
}

int main(int argc, char **argv) {
    long sum = 0;
    for (long i = 0; i < 1000; i++)
        sum += serve(i, argc > 1 ? 1000 : 900);
    printf("%ld\n", sum);
}
