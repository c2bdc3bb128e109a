// A 130 MiB .bss puts code appended to the image beyond the reach of b and bl from the PLT and from whatever stays
// behind. A plain b between two hand-written functions carries x16 and x17, so a veneer may not use them.
//
//@ arches: aarch64
//@ build: $CC -O2 $MAIN $SRC/code.s -o prog -Wl,--emit-relocs
//@ hot: main digits front
//@ optimize: -skip-funcs=back,seldom

#include <stdio.h>

unsigned long front(long x, long rare);
unsigned char arena[130 << 20];

__attribute__((noipa)) int digits(unsigned long x) { return snprintf(0, 0, "%lu", x); }
__attribute__((noipa)) int seldom(unsigned long x) { return digits(x * x); }

int main(int argc, char **argv) {
    unsigned long rare_every = argc > 1 ? 5000 : 7, sum = 0;
    for (long i = 1; i < 1000; i++) {
        int rare = i % rare_every == 0;
        sum = sum * 31 + front(i, rare) + digits(sum) + arena[sizeof arena - 1 - i % 9]++;
        if (rare)
            sum += seldom(i);
    }
    printf("%lu\n", sum);
}
