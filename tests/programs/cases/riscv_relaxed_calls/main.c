// The linker has shrunk calls to jal and tail calls to c.j. With 4 MiB of .bss between old and new code, none of them
// reaches across, and a two-byte function is too small to hold a jump to its new home.
//
//@ arches: riscv64
//@ build: $CC -O2 $MAIN $SRC/code.s -o prog -Wl,--emit-relocs
//@ hot: main identity forward digits
//@ optimize: -skip-funcs=stays,seldom

#include <stdio.h>

long stays(long x);
char arena[4 << 20];

__attribute__((noipa)) long identity(long x) { return x; }
__attribute__((noipa)) long neighbour(long x) { return x * 7; }
__attribute__((noipa)) long digits(long x) { return snprintf(0, 0, "%ld", x); }
__attribute__((noipa)) long forward(long x) { return digits(x); }
__attribute__((noipa)) long seldom(long x) { return forward(identity(x) * neighbour(x)) + stays(x); }

int main(int argc, char **argv) {
    long rare_every = argc > 1 ? 5000 : 7, sum = 0;
    for (long i = 1; i < 1000; i++) {
        sum += identity(i) + forward(sum) + arena[i % 5]++;
        if (i % rare_every == 0)
            sum += seldom(i);
    }
    printf("%ld\n", sum);
}
