// More than 1 MiB of hot code lies between a tbz, a cbz and a b.cond and their cold targets once the function is split
// or reversed. x16, x17 and the flags carry values along those edges.
//
//@ arches: aarch64
//@ build: $CC -O2 $MAIN $SRC/code.s -o prog -Wl,--emit-relocs
//@ hot: stretch

#include <stdio.h>

unsigned long stretch(long mode, long x);

int main(int argc, char **argv) {
    unsigned long modes = argc > 1 ? 1 : 8, sum = 0;
    for (long i = 0; i < 40; i++)
        sum = sum * 31 + stretch(i % modes, i * 1001);
    printf("%lu\n", sum);
}
