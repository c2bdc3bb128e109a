// clang's outliner calls shared fragments with t0 as the link register, unrelaxed here as auipc+jalr. All other
// registers are live across such a call, so it can borrow neither ra nor t1.
//
//@ arches: riscv64
//@ build: $CLANG -Oz -mno-relax -mllvm -enable-machine-outliner -fuse-ld=lld $MAIN -o prog -Wl,--emit-relocs
//@ require: ${CROSS}objdump -d prog > code; grep -q 'jalr.t0' code
//@ hot: main alpha beta

#include <stdio.h>

typedef unsigned long word;
#define STIR(p) (p[0] += p[1] ^ p[2], p[1] ^= p[3] << 3, p[2] -= p[0] >> 5, p[3] += p[1] * p[2])

__attribute__((noinline)) word alpha(volatile word *p, word x, int rare) {
    STIR(p);
    if (rare) {
        p[0] = x;
        STIR(p);
    }
    return x + p[0];
}

__attribute__((noinline)) word beta(volatile word *p, word x, int rare) {
    STIR(p);
    return rare ? x * p[1] : x;
}

__attribute__((noinline)) word delta(volatile word *p, word x) {
    STIR(p);
    return x ^ p[2];
}

int main(int argc, char **argv) {
    word rare_every = argc > 1 ? 5000 : 7, sum = 0, state[4] = {1, 2, 3, 4};
    for (word i = 1; i < 1000; i++) {
        int rare = i % rare_every == 0;
        sum += alpha(state, i, rare) + beta(state, sum, rare);
        if (rare)
            sum = delta(state, sum);
    }
    printf("%lu\n", sum);
}
