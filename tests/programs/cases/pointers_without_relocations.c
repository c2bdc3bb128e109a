// A position-independent program with no static relocations, which holds functions by address and by two kinds of
// offset. Each function must have one address, however the program comes by it.
//@ build: $CC -O2 -fPIE -pie $MAIN -o prog
//@ hot: main by_address from_slot from_table compared
#include <stdio.h>

typedef long Function(long);
#define DEFINE(name, factor) __attribute__((noipa)) long name(long x) { return x % 3 ? x * factor : x / factor + 1; }
DEFINE(by_address, 3) DEFINE(from_slot, 5) DEFINE(from_table, 7) DEFINE(compared, 11)

extern const int slot[], table[];
extern const char __ehdr_start[] __attribute__((visibility("hidden")));
__asm__(".pushsection .rodata\n.balign 4\n"
        "slot: .4byte from_slot - .\n"
        "table: .4byte 0, 0, from_table - table\n"
        ".popsection");

Function *volatile stored[] = {by_address, from_slot, from_table, compared};
__attribute__((noipa)) static int same(const void *a, const void *b) { return a == b; }
__attribute__((noipa)) static const char *add(const void *base, long offset) { return (const char *)base + offset; }

int main(void) {
    long sum = 0;
    for (long i = 0; i < 1000; i++)
        sum += stored[i % 4](i) + (stored[i % 4] == compared);
    printf("%ld %d %d %d\n", sum, same(stored[0], by_address), same(stored[1], add(slot, slot[0])),
           same(stored[2], add(table, table[2])));
    // What the pointers are depends on the layout, so it is not compared.
    fprintf(stderr, "%lx %lx\n", (char *)stored[0] - __ehdr_start, (char *)stored[3] - __ehdr_start);
}
