// -msave-restore calls shared prologue code with t0 as the link register and jumps to shared epilogues. These routines
// overlap, fall into each other, return with jr t0 and leave sp changed; ra is live across the call.
//
//@ arches: riscv64
//@ build: $CC -Os -msave-restore $MAIN -o prog -Wl,--emit-relocs
//@ require: ${CROSS}nm prog > symbols; grep -q __riscv_save_ symbols
//@ hot: main few many

#include <stdio.h>

typedef unsigned long word;

__attribute__((noipa)) word mix(word x) { return x * 2654435761u >> 7; }
__attribute__((noipa)) word few(word x) { return mix(x) + x; }

__attribute__((noipa)) word some(word a, word b, word c) { return mix(a) * b + mix(b) * c + mix(c) * a; }

__attribute__((noipa)) word many(word x, int rare) {
    word a = mix(x), b = mix(a), c = mix(b), d = mix(c), e = mix(d), f = mix(e), g = mix(f), h = mix(g), i = mix(h);
    if (rare)
        x = some(a, e, i);
    return few(i) + ((((a * b + c) * d + e) * f + g) * h + i) * x;
}

int main(int argc, char **argv) {
    word rare_every = argc > 1 ? 5000 : 7, sum = 0;
    for (word i = 1; i < 1000; i++)
        sum += many(i, i % rare_every == 0);
    printf("%lu\n", sum);
}
