// When lld relaxes, it emits blank R_RISCV_NONE records for data words that have a dynamic relocation. Function and
// label pointers are then known only from the dynamic tables, here in packed (RELR) form.
//
//@ arches: riscv64
//@ build: $CLANG -O2 -fpie -pie -fuse-ld=lld $MAIN -o prog -Wl,--emit-relocs,-z,pack-relative-relocs
//@ hot: main threaded triple

#include <stdio.h>

__attribute__((noinline)) long triple(long x) { return x * 3 % 10007; }
__attribute__((noinline)) long bump(long x) { return x + 9; }
__attribute__((noinline)) long square(long x) { return x * x % 10007; }
long (*volatile steps[])(long) = {triple, bump, square};

__attribute__((noinline)) long threaded(const char *ops, long x) {
    static void *const labels[] = {&&call, &&flip, &&compare, &&end};
    goto *labels[*ops++];
call: x = steps[ops[0] % 3](x); goto *labels[*ops++];
flip: x ^= 0x155; goto *labels[*ops++];
compare: x += (steps[0] == triple) + 2 * (steps[2] == square); goto *labels[*ops++];
end: return x;
}

int main(int argc, char **argv) {
    long kinds = argc > 1 ? 2 : 3, sum = 0;
    char ops[31] = {[30] = 3};
    for (int round = 0; round < 50; round++) {
        for (int i = 0; i < 30; i++)
            ops[i] = (i * i / 5 + round) % kinds;
        sum += threaded(ops, round);
    }
    printf("%ld\n", sum);
}
