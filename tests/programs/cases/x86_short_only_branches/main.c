// jrcxz and loop reach only 127 bytes and have no opposite. Counters and reordering push their targets out of range
// while the carry flag is live.
//
//@ arches: x86_64
//@ flags: $SRC/limbs.s
//@ hot: main add_limbs tally

#include <stdio.h>

long add_limbs(unsigned long *to, const unsigned long *from, long count), tally(const unsigned long *values, long count);

int main(int argc, char **argv) {
    unsigned long a[8] = {1}, b[8], sum = 0;
    for (int i = 0; i < 8; i++)
        b[i] = 0x9e3779b97f4a7c15ul * (i + 1);
    for (int i = 0; i < 500; i++) {
        long count = argc > 1 ? 8 : i % 9;
        sum = sum * 3 + add_limbs(a, b, count) + tally(a, count);
    }
    printf("%lx %lx\n", sum, a[7]);
}
