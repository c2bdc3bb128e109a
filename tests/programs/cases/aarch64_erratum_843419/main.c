// gcc asks GNU ld to work around a Cortex-A53 erratum by default. At the end of a page it either turns adrp into adr,
// or moves a load to a veneer and puts a b in its place. The relocations still describe the old code.
//
//@ arches: aarch64
//@ build: $CC -O2 $MAIN $SRC/code.s -o prog -Wl,--emit-relocs,--fix-cortex-a53-843419
//@ require: ${CROSS}nm prog > symbols; grep -q e843419 symbols
//@ hot: read_far read_near

#include <stdio.h>

unsigned long read_far(long *, long), read_near(long *, long);
extern long far_value, near_value;

int main(int argc, char **argv) {
    unsigned long kinds = argc > 1 ? 2 : 8, sum = 0;
    for (long i = 0; i < 1000; i++) {
        far_value = i * 3 + 1, near_value = i ^ 99;
        sum = sum * 31 + read_far(&i, i % kinds) + read_near(&i, i % kinds);
    }
    printf("%lu\n", sum);
}
