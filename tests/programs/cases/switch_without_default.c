// Clang drops the bounds check of a switch whose default is unreachable, and points the holes of the table just
// past the end of the function, where the next one starts.
//
//@ build: $CLANG -O2 -falign-functions=1 -fuse-ld=lld $MAIN -o prog -Wl,--emit-relocs
//@ hot: main sparse nested

#include <stdio.h>

volatile unsigned long cells[8];

__attribute__((noinline)) unsigned long sparse(unsigned kind, unsigned long x) {
    switch (kind) {
    case 0: return x + cells[0];
    case 1: cells[1] = x; return x * 3;
    case 3: return x ^ cells[1] ^ 77;
    case 4: cells[0] += 5; return x >> 1;
    case 6: return x - cells[2]++;
    case 7: return x / 7 + cells[0];
    case 9: cells[3] ^= x; return cells[3];
    case 10: return ~x;
    case 12: return x << 3 | 5;
    case 13: cells[4] = 9; return x % 1001;
    case 14: return x * x;
    case 15: return x + 15;
    case 17: return x - 170;
    case 18: return x | 0x180;
    default: __builtin_unreachable();
    }
}

/* Two more tables follow the first with nothing between them. */
#define ARM(n, op) case n: x = x op (cells[n % 8] + 2 * n + 1); break;
#define ARMS(a, b, c) ARM(0, a) ARM(1, b) ARM(2, c) ARM(3, a) ARM(4, b) ARM(5, c) ARM(6, a) \
                      ARM(8, b) ARM(9, c) ARM(10, a) ARM(11, b) ARM(12, c) ARM(13, a) ARM(14, b)

__attribute__((noinline)) unsigned long nested(unsigned first, unsigned second, unsigned long x) {
    switch (first) { ARMS(+, ^, *) default: __builtin_unreachable(); }
    switch (second) { ARMS(-, *, +) default: __builtin_unreachable(); }
    return x;
}

int main(int argc, char **argv) {
    static const unsigned char kinds[] = {0, 1, 3, 4, 6, 7, 9, 10, 12, 13, 14, 15, 17, 18};
    static const unsigned char arms[] = {0, 1, 2, 3, 4, 5, 6, 8, 9, 10, 11, 12, 13, 14};
    unsigned span = argc > 1 ? 3 : 14;
    unsigned long x = 1;
    for (unsigned i = 0; i < 2000; i++)
        x += sparse(kinds[i % span], x) + nested(arms[i / 3 % span], arms[i / 5 % span], x);
    printf("%lx\n", x);
}
