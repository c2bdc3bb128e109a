// GNU ld deletes the lui of small data and addresses it from gp. It leaves relocation types that the ABI does not
// list, with gp folded into the addend, and R_RISCV_NONE where instructions used to be. Code that sets gp moves too.
//
//@ arches: riscv64
//@ flags: -fno-pie -no-pie -falign-functions=16 -falign-loops=8
//@ require: ${CROSS}objdump -d prog > code; grep -q '(gp)' code
//@ hot: main record

#include <stdio.h>

char flag = 1;
short small = -3;
int middle;
long large = 1L << 40;
double scale = 1.25;
long history[8];

__attribute__((noipa)) void record(long x, int rare) {
    middle += x;
    history[x & 7] += small;
    if (rare) {
        flag ^= 1;
        small -= flag;
        scale += 0.5;
        for (int i = 0; i < (x & 7); i++)
            large ^= history[i] * middle;
    }
}

int main(int argc, char **argv) {
    long rare_every = argc > 1 ? 5000 : 7;
    for (long i = 1; i < 1000; i++)
        record(i, i % rare_every == 0);
    printf("%d %d %d %ld %.2f\n", flag, small, middle, large, scale);
}
