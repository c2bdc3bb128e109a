// gcc's switch tables hold signed bytes or halfwords, counted in instructions from an adr label. They have no
// relocations, and the byte table here overflows as soon as counters go in or its cold cases are split off.
//
//@ arches: aarch64
//@ require: ${CROSS}objdump -d prog > code; grep -q 'sxtb #2' code; grep -q 'sxth #2' code
//@ hot: narrow wide

#include <stdio.h>

static volatile unsigned cell[4] = {3, 5, 7, 11};

__attribute__((noipa)) unsigned narrow(unsigned op, unsigned x) {
    switch (op) {
    case 0: return x + cell[0];
    case 1: return x * cell[1];
    case 2: return x ^ x >> 7;
    case 3: return x - cell[3] * 3;
    case 4: return x / cell[2];
    case 5: return x << 3 | 1;
    case 6: return ~x + cell[1];
    case 7: return x % 1009;
    case 8: return x * x + 1;
    case 9: return x | cell[2] << 9;
    case 10: return x + 0x12345;
    case 11: return __builtin_bswap32(x);
    case 12: return x * 77 + 5;
    }
    return x + 1;
}

#define STIR(k) x = x * (2 * k + 3) + cell[k & 3], x ^= x >> (k % 13 + 2)
#define ARM(k) case k: STIR(k); STIR(k + 20); STIR(k + 41); STIR(k + 62); break;

__attribute__((noipa)) unsigned wide(unsigned ops, unsigned x) {
    for (unsigned i = 0; i < 40; i++) {
        switch (i * 5 % ops) {
            ARM(0) ARM(1) ARM(2) ARM(3) ARM(4) ARM(5) ARM(6) ARM(7) ARM(8) ARM(9) ARM(10) ARM(11) ARM(12)
        }
    }
    return x;
}

int main(int argc, char **argv) {
    unsigned ops = argc > 1 ? 4 : 14, x = 1;
    for (unsigned i = 0; i < 500; i++)
        x += narrow(i % ops, x) + wide(ops, i);
    printf("%u\n", x);
}
