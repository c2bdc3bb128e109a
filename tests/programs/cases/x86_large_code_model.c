// In the large PIC model a function finds the GOT from its own address plus a 64-bit constant, and reaches callees and
// tables by 64-bit offsets from the GOT.
//
//@ arches: x86_64
//@ flags: -mcmodel=large -fPIE -pie
//@ hot: main choose weigh

#include <stdio.h>
#include <stdlib.h>

long weights[5] = {2, 3, 5, 7, 11};

__attribute__((noipa)) static long weigh(long x) { return weights[x % 5] * x; }

__attribute__((noipa)) long choose(long kind, long x) {
    switch (kind) {
    case 0: return weigh(x) + 1;
    case 1: return x ^ weights[1];
    case 2: return weigh(x + 2) * 2;
    case 3: return strtol("123", NULL, 4 + x % 9);
    case 4: return weights[x % 5]++;
    case 5: return x / weights[0];
    default: return -x;
    }
}

int main(int argc, char **argv) {
    long sum = 0;
    for (long i = 0; i < 1000; i++)
        sum += choose(i % (argc > 1 ? 2 : 7), i);
    printf("%ld\n", sum);
}
