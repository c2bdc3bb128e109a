// An adrp is not paired with the next instruction: one page address feeds several blocks, travels through the stack
// and a vector register, and is completed to the address of a function that moves. GOT offsets are page-based.
//
//@ arches: aarch64
//@ build: $CC -O2 $MAIN $SRC/code.s -o prog -Wl,--emit-relocs
//@ hot: pick first second

#include <stdio.h>

typedef long step(long);
step *pick(long mode);
_Alignas(16) long counts[2];

long first(long x) { return x * 3; }
long second(long x) { return x ^ 0x5a; }
step *volatile known[] = {first, second};

int main(int argc, char **argv) {
    long modes = argc > 1 ? 2 : 4, sum = 0, same = 0;
    for (long i = 0; i < 1000; i++) {
        step *f = pick(i % modes);
        sum += f(i);
        same += f == known[i & 1];
    }
    printf("%ld %ld %ld %ld\n", sum, same, counts[0], counts[1]);
}
