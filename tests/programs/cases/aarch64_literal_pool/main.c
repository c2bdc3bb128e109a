// Literal pools inside and between functions: loads of every width from hot and cold blocks, a pool that two functions
// share, a word that decodes as a branch, and pointers that the dynamic loader fills in.
//
//@ arches: aarch64
//@ build: $CC -O2 $MAIN $SRC/code.s -o prog -Wl,--emit-relocs,-z,notext 2> link.log
//@ hot: blend borrower callback

#include <stdio.h>

unsigned long blend(long x, long rare), borrower(long index);
unsigned long counter;

unsigned long callback(unsigned long x) { return x ^ ++counter; }

int main(int argc, char **argv) {
    unsigned long rare_every = argc > 1 ? 5000 : 7, sum = 0;
    for (long i = 1; i < 1000; i++)
        sum = sum * 31 + blend(i, i % rare_every == 0) + borrower(i);
    printf("%lu\n", sum);
}
