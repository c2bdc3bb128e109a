// Position-dependent code builds function addresses with lui+addi, far apart when the lui is hoisted. GNU ld shrinks
// the lui to c.lui, which cannot hold the address after the move. The switch table has 32-bit addresses.
//
//@ arches: riscv64
//@ flags: -fno-pie -no-pie -mcmodel=medlow
//@ require: readelf -rW prog > relocations; grep -q RVC_LUI relocations; grep -qw R_RISCV_32 relocations
//@ hot: main choose triple

#include <stdio.h>

typedef long step(long);
char ballast[1 << 18]; /* anything appended lies beyond c.lui's 128 KiB */

__attribute__((noipa)) long triple(long x) { return x * 3; }
__attribute__((noipa)) long halve(long x) { return x / 2; }
__attribute__((noipa)) long negate(long x) { return -x; }
__attribute__((noipa)) long apply(step *f, long x) { return f(x); }
step *volatile known[] = {triple, halve, negate};

__attribute__((noipa)) long choose(long kinds, long x) {
    for (long i = 0; i < 20; i++) {
        switch (i % kinds) {
        case 0: x = apply(triple, x); break;
        case 1: x += known[0] == triple; break;
        case 2: x = apply(halve, x) + 5; break;
        case 3: x = apply(negate, x); break;
        case 4: x += (known[1] == halve) + 2 * (known[2] == negate); break;
        case 5: x ^= ballast[i]++; break;
        }
    }
    return x;
}

int main(int argc, char **argv) {
    long kinds = argc > 1 ? 3 : 7, sum = 0;
    for (long i = 0; i < 200; i++)
        sum += choose(kinds, i);
    printf("%ld\n", sum);
}
