// GCC moves some arms of a switch into a .cold fragment: the table points into two symbols, and the fragment jumps
// back into the middle of its parent.
//
//@ arches: x86_64 riscv64
//@ flags: -freorder-blocks-and-partition
//@ require: [ $ARCH != x86_64 ] || nm prog | grep decode.cold
//@ hot: main decode

#include <stdio.h>

static unsigned long complaints;

__attribute__((noipa, cold)) unsigned long complain(int code) { return complaints = complaints * 7 + code; }

__attribute__((noipa)) unsigned long decode(const unsigned char *ops, int count, unsigned long x) {
    for (int i = 0; i < count; i++) {
        switch (ops[i]) {
        case 0: x += 11; break;
        case 1: x ^= x >> 3; break;
        case 2: x *= 5; break;
        case 3: x -= i; break;
        case 4: x = ~x; break;
        case 5: x += complain(5); break;
        case 6: x ^= complain(6) << 2; break;
        case 7: x = x << 1 | 1; break;
        case 8: x -= complain(8) * 3; continue;
        case 9: x |= 0x100; break;
        case 10: x /= 3; break;
        case 11: return complain(11) + x;
        default: x = complain(ops[i]);
        }
        x += x >> 17;
    }
    return x;
}

int main(int argc, char **argv) {
    unsigned char ops[16];
    unsigned long x = 1;
    for (int round = 0; round < 500; round++) {
        for (int i = 0; i < 16; i++)
            ops[i] = (round + i * 5) % (argc > 1 ? 6 : 14);
        x += decode(ops, 16, x);
    }
    printf("%lx %lx\n", x, complaints);
}
