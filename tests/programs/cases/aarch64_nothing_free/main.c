// The flags and every caller-saved register, x16, x17 and x30 among them, hold values across conditional edges, a bl
// to a private routine and a blr. Counters must give all of them back.
//
//@ arches: aarch64
//@ build: $CC -O2 $MAIN $SRC/code.s -o prog -Wl,--emit-relocs
//@ hot: crowded carry_in

#include <stdio.h>

unsigned long crowded(long mode, long x);

int main(int argc, char **argv) {
    unsigned long modes = argc > 1 ? 2 : 8, sum = 0;
    for (long i = 0; i < 1000; i++)
        sum = sum * 31 + crowded(i % modes, i * 1001);
    printf("%lu\n", sum);
}
