// Hand-written code takes a local label with adr, which leaves no relocation. `ladder` adds a multiple of the rung
// size to it, so its inside must keep its shape; `resume` keeps labels in a register and may be reordered.
//
//@ arches: aarch64
//@ build: $CC -O2 $MAIN $SRC/code.s -o prog -Wl,--emit-relocs
//@ hot: main resume

#include <stdio.h>

unsigned long ladder(long skip, long x), resume(long mode, long x);

int main(int argc, char **argv) {
    unsigned long kinds = argc > 1 ? 2 : 8, sum = 0;
    for (long i = 0; i < 1000; i++)
        sum = sum * 31 + ladder(i % kinds, i * 3) + resume(i % kinds, i);
    printf("%lu\n", sum);
}
