// c.beqz reaches 256 bytes, c.j 2 KiB and a full branch 4 KiB. Each is just in range here, and each must grow when
// counters go in or blocks change places, which in turn pushes its neighbours out of range.
//
//@ arches: riscv64
//@ build: $CC -O2 $MAIN $SRC/code.s -o prog -Wl,--emit-relocs
//@ hot: reach

#include <stdio.h>

unsigned long reach(long mode, long x);

int main(int argc, char **argv) {
    unsigned long modes = argc > 1 ? 2 : 8, sum = 0;
    for (long i = 0; i < 200; i++)
        sum = sum * 31 + reach(i % modes, i * 1001);
    printf("%lu\n", sum);
}
