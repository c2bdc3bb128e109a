// -mcmodel=tiny reaches data with adr and the GOT with a literal ldr, 1 MiB at most. Moved code is further away than
// that, so each grows to two instructions, also in a function with a compressed switch table.
//
//@ arches: aarch64
//@ flags: -mcmodel=tiny -fPIC
//@ hot: account weigh

#include <stdio.h>

long total;
static long bins[8];
static char ballast[600 << 10];

__attribute__((noipa)) static long twice(long x) { return 2 * x; }
__attribute__((noipa)) static long apply(long (*f)(long), long x) { return f(x); }

__attribute__((noipa)) double weigh(long x, long kinds) {
    return kinds > 5 ? x * 0.3183098861 + bins[x & 7] : x * 1.4142135623;
}

__attribute__((noipa)) void account(long kind, long x) {
    switch (kind) {
    case 0: total += x; break;
    case 1: bins[x & 7] += 3; break;
    case 2: total ^= bins[2]; break;
    case 3: total += apply(twice, x); break;
    case 4: total += "nearby text"[x % 11]; break;
    case 5: ballast[x * 500]++; break;
    case 6: total -= ballast[(x - 1) * 500]; break;
    case 7: bins[1] ^= total; break;
    case 8: total = total / 3; break;
    case 9: bins[5] -= x * x; break;
    case 10: total += bins[x & 3] >> 2; break;
    case 11: total *= 3; break;
    }
}

int main(int argc, char **argv) {
    long kinds = argc > 1 ? 3 : 13;
    double sum = 0;
    for (long i = 0; i < 1000; i++) {
        account(i % kinds, i);
        sum += weigh(i, kinds);
    }
    printf("%ld %.3f\n", total, sum);
}
