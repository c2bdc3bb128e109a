// Without relaxation, clang's assembler resolves auipc pairs to static functions of the same section itself. Calls,
// tail calls and function addresses then have no relocation at all, and their targets still move.
//
//@ arches: riscv64
//@ build: $CLANG -O2 -mno-relax -fuse-ld=lld $MAIN -o prog -Wl,--emit-relocs
//@ require: readelf -rW prog | sed -n '/rela.text/,/^$/p' > relocations; if grep -q triple relocations; then exit 1; fi
//@ hot: main choose triple

#include <stdio.h>

typedef long step(long);
static volatile long three = 3;

__attribute__((noinline)) static long triple(long x) { return x & 8 ? x * three : x + three; }
__attribute__((noinline)) static long twice_over(long x) { return triple(triple(x)); }
step *volatile known[] = {triple, twice_over};

__attribute__((noinline)) step *choose(int rare) { return rare ? twice_over : triple; }

int main(int argc, char **argv) {
    long rare_every = argc > 1 ? 5000 : 7, sum = 0, same = 0;
    for (long i = 1; i < 1000; i++) {
        int rare = i % rare_every == 0;
        step *f = choose(rare);
        sum += f(i) + triple(sum & 255);
        same += f == known[rare];
    }
    printf("%ld %ld\n", sum, same);
}
