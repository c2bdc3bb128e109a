// lld with --relax-gp writes its private relocation numbers (256 and up) into the output, and turns the relocation of
// a deleted instruction into an R_RISCV_RELAX that still names a symbol. A weak function is absent.
//
//@ arches: riscv64
//@ build: $CLANG -O2 -fno-pie -no-pie -fuse-ld=lld $MAIN -o prog -Wl,--emit-relocs,--relax-gp
//@ hot: main advance

#include <stdio.h>

long optional_hook(long) __attribute__((weak));
unsigned seed = 12345;
unsigned short rolls;
unsigned long buckets[6];

__attribute__((noinline)) long fallback(long x) { return x % 11; }

__attribute__((noinline)) long advance(int rare) {
    seed = seed * 1103515245 + 12345;
    buckets[seed % 6]++;
    if (!rare)
        return seed >> 20;
    rolls += buckets[2];
    return optional_hook ? optional_hook(seed) : fallback(seed);
}

int main(int argc, char **argv) {
    long rare_every = argc > 1 ? 5000 : 7, sum = 0;
    for (long i = 1; i < 1000; i++)
        sum += advance(i % rare_every == 0);
    printf("%ld %u %lu\n", sum, rolls, buckets[5]);
}
