// Branch target identification is enforced. Whatever is reached indirectly, the tool's own entry and exit hooks
// included, must begin with its landing pad, and the note that turns enforcement on must survive.
//
//@ arches: aarch64
//@ flags: -mbranch-protection=bti -nostartfiles $SRC/start.s
//@ require: readelf -n prog > notes; grep -q BTI notes
//@ hot: main threaded ascending triple
//@ check: readelf -lW $OUTPUT | grep GNU_PROPERTY; readelf -n $OUTPUT | grep BTI

#include <stdio.h>
#include <stdlib.h>

static long result;

__attribute__((constructor)) static void before(void) { result = 17; }
__attribute__((destructor)) static void after(void) { printf("%ld\n", result); }

__attribute__((noipa)) int ascending(const void *a, const void *b) { return *(int *)a - *(int *)b; }
__attribute__((noipa)) long triple(long x) { return x * 3; }
__attribute__((noipa)) long square(long x) { return x * x; }
__attribute__((noipa)) long forward(long (*f)(long), long x) { return f(x); } /* br x16 */

__attribute__((noipa)) long threaded(const int *ops, long x) {
    static void *const labels[] = {&&add, &&call, &&flip, &&other, &&end};
    goto *labels[*ops++];
add: x += 7; goto *labels[*ops++];
call: x = forward(triple, x) % 10007; goto *labels[*ops++];
flip: x ^= 0x155; goto *labels[*ops++];
other: x = forward(square, x) % 10007; goto *labels[*ops++];
end: return x;
}

int main(int argc, char **argv) {
    int kinds = argc > 1 ? 2 : 4, ops[41];
    for (int round = 0; round < 20; round++) {
        for (int i = 0; i < 40; i++)
            ops[i] = (i * i / 3 + round) % kinds;
        ops[40] = 4;
        result += threaded(ops, round);
        qsort(ops, 40, sizeof *ops, ascending);
        result += threaded(ops, round);
    }
}
