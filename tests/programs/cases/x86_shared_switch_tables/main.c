// Two jumps share one absolute table, a second table overlaps its tail, an array of function pointers follows, and
// a biased reference to other data lands inside the table.
//
//@ arches: x86_64
//@ flags: -fno-pie -no-pie $SRC/tables.s
//@ hot: main route weight

#include <stdio.h>

long route(long kind, long x), weight(long index);
extern long (*const finishers[2])(long);

__attribute__((noipa)) long negate(long x) { return -x; }
__attribute__((noipa)) long square(long x) { return x * x; }

int main(int argc, char **argv) {
    unsigned long sum = 0;
    for (long i = 0; i < 1000; i++)
        sum = sum * 3 + route(i % (argc > 1 ? 2 : 10), i) + weight(4 + i % 3) + finishers[i & 1](i);
    printf("%lx\n", sum);
}
