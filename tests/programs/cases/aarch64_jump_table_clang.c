// clang's switch tables hold unsigned bytes, so no case may end up before the adr label. The table's address is
// hoisted out of the loop, and lld has turned its adrp+add into nop+adr.
//
//@ arches: aarch64
//@ build: $CLANG -O2 -fuse-ld=lld $MAIN -o prog -Wl,--emit-relocs
//@ require: ${CROSS}objdump -d --disassemble=interpret prog > code; grep -q ldrb code; grep -qw br code
//@ hot: interpret

#include <stdio.h>

__attribute__((noinline)) long scramble(long x) { return x * 6364136223846793005UL >> 20; }

__attribute__((noinline)) long interpret(const unsigned char *code, int length) {
    unsigned long a = 1, b = 2;
    for (int pc = 0; pc < length; pc++) {
        switch (code[pc]) {
        case 13: a ^= b >> 9; break;
        case 12: b -= a; break;
        case 11: a = ~a + 4; break;
        case 10: b |= a & 0xf0; break;
        case 9: a = a << 7 | a >> 57; break;
        case 8: a += b; break;
        case 7: b ^= a << 3; break;
        case 6: a = scramble(a); break;
        case 5: b = b * 5 + pc; break;
        case 4: if (a & 1) pc++; break;
        case 3: a -= b >> 2; break;
        case 2: b = scramble(b) + 9; break;
        case 1: a = a / 3 + 100; break;
        case 0: a *= 3, b++; break;
        default: __builtin_unreachable(); /* no bounds check says how long the table is */
        }
    }
    return a ^ b;
}

int main(int argc, char **argv) {
    int kinds = argc > 1 ? 3 : 14;
    unsigned char code[2000];
    for (int i = 0; i < 2000; i++)
        code[i] = 13 - (i * 5 + i / 11) % kinds;
    printf("%ld\n", interpret(code, 2000));
}
