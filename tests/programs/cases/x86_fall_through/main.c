// Hand-written routines run off their end into the next symbol, have no size or type, and jump into each other's
// middle.
//
//@ arches: x86_64
//@ flags: $SRC/entries.s
//@ hot: main mix mix_doubled

#include <stdio.h>

long mix(long), mix_doubled(long), mix_negated(long), bare(long), bare_plus_one(long), borrow_tail(long);

int main(int argc, char **argv) {
    unsigned long sum = 0;
    for (long i = 0; i < 1000; i++) {
        sum = sum * 3 + mix(i) + mix_doubled(i) + bare_plus_one(i);
        if (argc == 1)
            sum += mix_negated(i) + bare(i) * 5 + borrow_tail(i);
    }
    printf("%lx\n", sum);
}
