// A jump beyond 1 MiB needs a register, and RISC-V reserves none. Every temporary, argument register and ra is live on
// the edges to the cold blocks, which splitting would put behind 1 MiB of hot code. Counters find none free.
//
//@ arches: riscv64
//@ build: $CC -O2 $MAIN $SRC/code.s -o prog -Wl,--emit-relocs
//@ hot: crowded long_road

#include <stdio.h>

unsigned long crowded(long mode, long x), long_road(long x);

int main(int argc, char **argv) {
    unsigned long modes = argc > 1 ? 1 : 4, sum = 0;
    for (long i = 0; i < 1000; i++)
        sum = sum * 31 + crowded(i % modes, i);
    printf("%lu\n", long_road(sum));
}
