// An interpreter whose compiler has merged its dispatch into one jump, as `switch` in a loop asks for.
//@ flags: --param=case-values-threshold=4
//@ hot: main interpret
#include <stdio.h>

__attribute__((noipa)) unsigned long interpret(const unsigned char *code, unsigned long a, unsigned long b) {
    for (;;) {
        switch (*code++) {
        case 0: return a ^ b;
        case 1: a += b; break;
        case 2: b = b * 5 + 1; break;
        case 3: a ^= b >> 3; break;
        case 4: b -= a << 2; break;
        case 5: a = a * 33 + *code; break;
        case 6: b ^= 0x55; break;
        case 7: a = a >> 1 | b << 63; break;
        }
    }
}

int main(int argc, char **argv) {
    unsigned char code[1000] = {0};
    // Training never sees the last two operations, nor one that does not exist.
    for (unsigned i = 0; i < sizeof code - 1; i++)
        code[i] = 1 + (i * i + i / 7) % (argc > 1 ? 5 : 8);
    printf("%lu\n", interpret(code, 1, 2));
}
